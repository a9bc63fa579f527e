//! Classical machine learning: the operators of `ai.onnx.ml`.
//!
//! The standard leaves much open, above all for two classes. There the answer is ONNX Runtime's, on which converters rely.

mod attributes;
mod coupling;
mod coverage;
mod distances;
mod encoders;
mod features;
mod forest;
mod labels;
mod linear;
mod svm;
#[cfg(test)]
mod tests;
mod transform;
mod tree_classifier;
mod tree_tables;
mod trees;

use super::table::MICROSOFT;

const ML: &str = "ai.onnx.ml";

operators! { |op|
    ML {
        ArrayFeatureExtractor => features::extract(op),
        Binarizer => features::binarize(op),
        CastMap => encoders::cast_map(op),
        CategoryMapper => encoders::categories(op),
        DictVectorizer => encoders::vectorize(op),
        FeatureVectorizer => features::vectorize(op),
        Imputer => features::impute(op),
        LabelEncoder => encoders::encode_labels(op),
        LinearClassifier => linear::classifier(op),
        LinearRegressor => linear::regressor(op),
        Normalizer => features::normalize(op),
        OneHotEncoder => encoders::one_hot(op),
        SVMClassifier => svm::classifier(op),
        SVMRegressor => svm::regressor(op),
        Scaler => features::scale(op),
        TreeEnsemble => trees::ensemble(op),
        TreeEnsembleClassifier => tree_classifier::classifier(op),
        TreeEnsembleRegressor => trees::regressor(op),
        ZipMap => encoders::zip_map(op),
    }
    MICROSOFT {
        CDist => distances::pairwise(op),
    }
}
