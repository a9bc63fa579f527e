/* Uses and misuses the library. The arguments are the sample model, and a folder with the fixtures. */

#define _POSIX_C_SOURCE 200112L /* for setenv */

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <ulna_tflite_c.h>

#define CHECK(condition) \
    if (!(condition)) fprintf(stderr, "line %d: %s; the last report: %s\n", __LINE__, #condition, reported), exit(1)
/* The call must fail, and the reporter be told why. */
#define REFUSED(failed, cause) \
    reported[0] = 0;           \
    CHECK((failed) && strstr(reported, cause))

static char reported[1024];
static const char *sample, *fixtures;

static void report(void* user_data, const char* format, va_list arguments) {
    vsnprintf(user_data, sizeof reported, format, arguments);
}

/* The interpreter takes the model's reporter, and outlives the model. */
static TfLiteInterpreter* open_file(const char* path, const TfLiteInterpreterOptions* options) {
    TfLiteModel* model = TfLiteModelCreateFromFileWithErrorReporter(path, report, reported);
    TfLiteInterpreter* interpreter = model ? TfLiteInterpreterCreate(model, options) : NULL;
    TfLiteModelDelete(model);
    return interpreter;
}

static TfLiteInterpreter* open_fixture(const char* name) {
    char path[4096];
    snprintf(path, sizeof path, "%s/%s/float32/model.tflite", fixtures, name);
    TfLiteInterpreter* interpreter = open_file(path, NULL);
    CHECK(interpreter);
    return interpreter;
}

static void fill(TfLiteTensor* tensor, float value) {
    for (size_t at = 0; at < tensor->bytes / sizeof value; at++) tensor->data.f[at] = value;
}

static void reads_a_digit(void) {
    TfLiteInterpreterOptions* options = TfLiteInterpreterOptionsCreate();
    TfLiteXNNPackDelegateOptions xnnpack = TfLiteXNNPackDelegateOptionsDefault();
    xnnpack.num_threads = 2;
    TfLiteDelegate* delegate = TfLiteXNNPackDelegateCreate(&xnnpack);
    TfLiteInterpreterOptionsAddDelegate(options, delegate);
    TfLiteInterpreterOptions* copy = TfLiteInterpreterOptionsCopy(options);
    TfLiteInterpreterOptionsDelete(options);
    TfLiteInterpreter* interpreter = open_file(sample, copy);
    TfLiteInterpreterOptionsDelete(copy);
    CHECK(interpreter && TfLiteInterpreterGetInputTensorCount(interpreter) == 1);

    TfLiteTensor* input = TfLiteInterpreterGetInputTensor(interpreter, 0);
    const TfLiteTensor* output = TfLiteInterpreterGetOutputTensor(interpreter, 0);
    int8_t image[28][28], scores[10];
    for (int at = 0; at < 28 * 28; at++) image[at / 28][at % 28] = at / 28 % 24 > 3 && at % 28 / 3 == 4 ? 127 : -128;
    REFUSED(TfLiteInterpreterInvoke(interpreter), "not allocated");
    REFUSED(TfLiteTensorCopyFromBuffer(input, image, sizeof image), "not allocated");
    CHECK(!input->data.raw && TfLiteInterpreterAllocateTensors(interpreter) == kTfLiteOk);

    CHECK(input == TfLiteInterpreterGetTensor(interpreter, TfLiteInterpreterInputTensorIndices(interpreter)[0]));
    CHECK(input->type == kTfLiteInt8 && input->bytes == sizeof image && input->params.zero_point == -128);
    CHECK(input->dims->size == 4 && input->dims->data[1] == 28 && TfLiteTensorDim(input, 3) == 1);
    CHECK(((TfLiteAffineQuantization*)input->quantization.params)->scale->data[0] == input->params.scale);
    CHECK(TfLiteTensorQuantizationParams(output).scale == 1.0f / 256 && strlen(TfLiteTensorName(output)) > 0);
    const int8_t* results = output->data.int8;
    CHECK((uintptr_t)input->data.raw % 64 == 0 && (uintptr_t)results % 64 == 0);

    REFUSED(TfLiteTensorCopyFromBuffer(input, image, sizeof image - 1), "has 784 bytes, but the buffer has 783");
    REFUSED(TfLiteTensorCopyFromBuffer(input, NULL, sizeof image), "null");
    REFUSED(TfLiteTensorCopyToBuffer(output, image, sizeof image), "has 10 bytes");
    REFUSED(!TfLiteInterpreterGetInputTensor(interpreter, 1), "no input 1");
    REFUSED(!TfLiteInterpreterGetOutputTensor(interpreter, -1), "no output -1");
    REFUSED(!TfLiteInterpreterGetTensor(interpreter, 999), "no tensor 999");
    CHECK(TfLiteTensorDim(input, 4) == -1 && TfLiteInterpreterCancel(interpreter) == kTfLiteError);
    TfLiteTensor* constant = TfLiteInterpreterGetTensor(interpreter, 1);
    REFUSED(TfLiteTensorCopyFromBuffer(constant, image, constant->bytes), "is a constant");

    CHECK(!TfLiteTensorCopyFromBuffer(input, image, sizeof image) && !TfLiteInterpreterInvoke(interpreter));
    CHECK(!TfLiteTensorCopyToBuffer(output, scores, sizeof scores) && scores[1] > 100 && results[1] == scores[1]);
    TfLiteInterpreterDelete(interpreter);
    TfLiteXNNPackDelegateDelete(delegate);
}

static void resizes(void) {
    TfLiteInterpreter* interpreter = open_fixture("open_batch");
    TfLiteTensor* input = TfLiteInterpreterGetInputTensor(interpreter, 0);
    const TfLiteTensor* output = TfLiteInterpreterGetOutputTensor(interpreter, 0);
    CHECK(input->dims_signature->data[0] == -1);
    REFUSED(TfLiteInterpreterResizeInputTensor(interpreter, 0, NULL, 3), "null");
    REFUSED(TfLiteInterpreterResizeInputTensor(interpreter, 0, (int[]){1}, -1), "negative");
    REFUSED(TfLiteInterpreterResizeInputTensor(interpreter, 0, (int[]){-1, 2, 4}, 3), "negative");
    CHECK(!TfLiteInterpreterResizeInputTensor(interpreter, 0, (int[]){1 << 30, 1 << 30, 4}, 3));
    REFUSED(TfLiteInterpreterAllocateTensors(interpreter), "past the limit");
    for (int rows = 1; rows < 300; rows *= 7) {
        CHECK(!TfLiteInterpreterResizeInputTensor(interpreter, 0, (int[]){rows, 2, 4}, 3) && !output->data.raw);
        CHECK(!TfLiteInterpreterAllocateTensors(interpreter) && output->dims->data[0] == rows);
        fill(input, (float)rows);
        CHECK(!TfLiteInterpreterInvoke(interpreter) && output->data.f[8 * rows - 1] == rows);
    }
    TfLiteInterpreterDelete(interpreter);
}

static void follows_a_shape_that_depends_on_the_data(void) {
    TfLiteInterpreter* interpreter = open_fixture("range_from_data");
    const TfLiteTensor* output = TfLiteInterpreterGetOutputTensor(interpreter, 0);
    CHECK(!TfLiteInterpreterAllocateTensors(interpreter));
    for (int count = 1; count < 200; count *= 5) {
        TfLiteInterpreterGetInputTensor(interpreter, 0)->data.i32[0] = 3 * count;
        CHECK(!TfLiteInterpreterInvoke(interpreter) && output->dims->data[0] == count);
        CHECK(output->data.i32[count - 1] == 3 * count - 1);
    }
    TfLiteInterpreterDelete(interpreter);
}

static void allocates_a_static_output_beside_a_dynamic_one(void) {
    TfLiteInterpreter* interpreter = open_fixture("static_output_beside_where");
    const TfLiteTensor* negated = TfLiteInterpreterGetOutputTensor(interpreter, 0);
    const TfLiteTensor* positions = TfLiteInterpreterGetOutputTensor(interpreter, 1);
    for (int count = 3; count < 300; count *= 7) {
        CHECK(!TfLiteInterpreterResizeInputTensor(interpreter, 0, &count, 1));
        CHECK(!TfLiteInterpreterAllocateTensors(interpreter) && negated->dims->data[0] == count && !positions->data.raw);
        const float* results = TfLiteTensorData(negated);
        CHECK(results && negated->bytes == count * sizeof(float));
        fill(TfLiteInterpreterGetInputTensor(interpreter, 0), 2);
        CHECK(!TfLiteInterpreterInvoke(interpreter) && results[count - 1] == -2 && positions->dims->data[0] == count);
    }
    TfLiteInterpreterDelete(interpreter);
}

static void reads_the_stored_data_of_an_input(void) {
    TfLiteInterpreter* interpreter = open_fixture("input_with_stored_data");
    TfLiteTensor* offset = TfLiteInterpreterGetInputTensor(interpreter, 1);
    const TfLiteTensor* output = TfLiteInterpreterGetOutputTensor(interpreter, 0);
    CHECK(!TfLiteInterpreterAllocateTensors(interpreter) && offset->data.f[1] == 2);
    fill(TfLiteInterpreterGetInputTensor(interpreter, 0), 10);
    CHECK(!TfLiteInterpreterInvoke(interpreter) && output->data.f[0] == 9 && output->data.f[1] == 8);
    CHECK(!TfLiteTensorCopyFromBuffer(offset, (float[]){5, 7}, 2 * sizeof(float)));
    CHECK(!TfLiteInterpreterInvoke(interpreter) && output->data.f[1] == 3);
    TfLiteInterpreterDelete(interpreter);
}

static void uses_the_programs_buffers(void) {
    TfLiteInterpreter* interpreter = open_fixture("input_with_stored_data");
    TfLiteTensor* x = TfLiteInterpreterGetInputTensor(interpreter, 0);
    TfLiteTensor* y = TfLiteInterpreterGetInputTensor(interpreter, 1);
    TfLiteTensor* output = (TfLiteTensor*)TfLiteInterpreterGetOutputTensor(interpreter, 0);
    CHECK(!TfLiteInterpreterAllocateTensors(interpreter));
    float *first_x = x->data.f, *first_y = y->data.f, *first_output = output->data.f;
    float values[2] = {10, 20}, results[2] = {0}, copied[2];
    fill(x, 100);

    x->data.f = values, output->data.f = results;
    CHECK(!TfLiteInterpreterInvoke(interpreter) && results[0] == 9 && results[1] == 18);
    /* They stay through runs, and through an allocation that has nothing to do. */
    values[1] = 30;
    CHECK(!TfLiteInterpreterAllocateTensors(interpreter) && !TfLiteInterpreterInvoke(interpreter) && results[1] == 28);
    CHECK(!TfLiteTensorCopyToBuffer(output, copied, sizeof copied) && copied[1] == 28 && x->data.f == values);
    /* One buffer may be both input and output. */
    x->data.f = results;
    CHECK(!TfLiteInterpreterInvoke(interpreter) && results[1] == 26);
    /* Two inputs may trade their memory, which has kept its values. */
    x->data.f = first_y, y->data.f = first_x;
    CHECK(!TfLiteInterpreterInvoke(interpreter) && results[1] == -98);
    x->data.f = first_x, y->data.f = first_y, output->data.f = first_output;
    CHECK(!TfLiteInterpreterInvoke(interpreter) && first_output[1] == 98 && results[1] == -98);

    x->data.f = NULL;
    REFUSED(TfLiteInterpreterInvoke(interpreter), "set to null");
    /* Other shapes may not fit a buffer, so the tensors get memory of their own again. */
    x->data.f = values, output->data.f = results;
    CHECK(!TfLiteInterpreterInvoke(interpreter) && !TfLiteInterpreterResizeInputTensor(interpreter, 0, (int[]){9, 2}, 2));
    CHECK(!TfLiteInterpreterAllocateTensors(interpreter) && x->data.f != values && output->data.f != results);
    fill(x, 5);
    CHECK(!TfLiteInterpreterInvoke(interpreter) && output->data.f[17] == 3 && results[1] == 28);
    TfLiteInterpreterDelete(interpreter);
}

static void refuses_a_buffer_that_it_cannot_use(void) {
    TfLiteInterpreter* interpreter = open_fixture("range_from_data");
    TfLiteTensor* output = (TfLiteTensor*)TfLiteInterpreterGetOutputTensor(interpreter, 0);
    CHECK(!TfLiteInterpreterAllocateTensors(interpreter));
    int32_t *end = TfLiteInterpreterGetInputTensor(interpreter, 0)->data.i32, results[2] = {0};
    *end = 6;
    CHECK(!TfLiteInterpreterInvoke(interpreter) && output->bytes == sizeof results);
    output->data.i32 = results;
    CHECK(!TfLiteInterpreterInvoke(interpreter) && results[1] == 5);
    *end = 9;
    REFUSED(TfLiteInterpreterInvoke(interpreter), "takes 12 bytes, but had 8");
    TfLiteInterpreterGetTensor(interpreter, 0)->data.i32 = results;
    REFUSED(TfLiteInterpreterInvoke(interpreter), "is a constant");
    TfLiteInterpreterDelete(interpreter);
}

static void takes_its_limits_from_the_environment(void) {
    setenv("ULNA_MAX_LAYERS", "2", 1);
    TfLiteInterpreter* interpreter = open_file(sample, NULL);
    REFUSED(TfLiteInterpreterAllocateTensors(interpreter), "2 layers; the environment variable ULNA_MAX_LAYERS");
    TfLiteInterpreterDelete(interpreter);
    setenv("ULNA_MAX_LAYERS", "many", 1);
    REFUSED(!open_file(sample, NULL), "ULNA_MAX_LAYERS is \"many\"");
    unsetenv("ULNA_MAX_LAYERS");
}

static float run(TfLiteInterpreter* interpreter) {
    fill(TfLiteInterpreterGetInputTensor(interpreter, 0), 0.5f);
    CHECK(!TfLiteInterpreterInvoke(interpreter));
    return TfLiteInterpreterGetOutputTensor(interpreter, 0)->data.f[0];
}

static void resets_its_state(void) {
    TfLiteInterpreter* interpreter = open_fixture("UNIDIRECTIONAL_SEQUENCE_LSTM");
    CHECK(!TfLiteInterpreterAllocateTensors(interpreter));
    float first = run(interpreter);
    CHECK(run(interpreter) != first && !TfLiteInterpreterResetVariableTensors(interpreter) && run(interpreter) == first);
    TfLiteInterpreterDelete(interpreter);
}

static void runs_signatures_that_share_a_variable(void) {
    TfLiteInterpreter* interpreter = open_fixture("signatures_share_a_variable");
    CHECK(TfLiteInterpreterGetSignatureCount(interpreter) == 2 && !TfLiteInterpreterGetSignatureKey(interpreter, 2));
    REFUSED(!TfLiteInterpreterGetSignatureRunner(interpreter, "%s%n"), "no signature \"%s%n\"");
    TfLiteSignatureRunner* scale =
        TfLiteInterpreterGetSignatureRunner(interpreter, TfLiteInterpreterGetSignatureKey(interpreter, 0));
    CHECK(TfLiteSignatureRunnerGetInputCount(scale) == 1 && TfLiteSignatureRunnerGetOutputCount(scale) == 1);
    CHECK(!strcmp(TfLiteSignatureRunnerGetInputName(scale, 0), "x") && !TfLiteSignatureRunnerGetOutputName(scale, 1));
    REFUSED(!TfLiteSignatureRunnerGetInputTensor(scale, "y"), "no input \"y\"");
    REFUSED(TfLiteSignatureRunnerInvoke(scale), "not allocated");
    CHECK(!TfLiteSignatureRunnerResizeInputTensor(scale, "x", (int[]){4, 1}, 2));
    CHECK(!TfLiteSignatureRunnerAllocateTensors(scale) && !TfLiteInterpreterAllocateTensors(interpreter));
    const TfLiteTensor* scaled = TfLiteSignatureRunnerGetOutputTensor(scale, "y");
    fill(TfLiteSignatureRunnerGetInputTensor(scale, "x"), 2);
    CHECK(!TfLiteSignatureRunnerInvoke(scale) && scaled->dims->data[0] == 4);
    float before = scaled->data.f[0];
    run(interpreter);
    CHECK(!TfLiteSignatureRunnerInvoke(scale) && scaled->data.f[0] != before);
    float values[4] = {4, 4, 4, 4}, results[64] = {0}, expected = 2 * scaled->data.f[0];
    CHECK(scaled->bytes <= sizeof results);
    TfLiteSignatureRunnerGetInputTensor(scale, "x")->data.f = values;
    ((TfLiteTensor*)scaled)->data.f = results;
    CHECK(!TfLiteSignatureRunnerInvoke(scale) && results[0] == expected && expected != 0);
    TfLiteSignatureRunnerDelete(scale);
    TfLiteInterpreterDelete(interpreter);
}

static void refuses_what_it_cannot_open(void) {
    REFUSED(!open_file("absent.tflite", NULL), "absent.tflite");
    REFUSED(!open_file(NULL, NULL), "null");
    REFUSED(!TfLiteModelCreateWithErrorReporter("GIF89a, an image", 16, report, reported), "not a TFLite model");
    REFUSED(!TfLiteModelCreateWithErrorReporter(NULL, 16, report, reported), "null");
    void* foreign[8] = {foreign};
    TfLiteInterpreterOptions* options = TfLiteInterpreterOptionsCreate();
    TfLiteInterpreterOptionsSetErrorReporter(options, report, reported);
    REFUSED(!TfLiteInterpreterCreate(NULL, options), "null");
    TfLiteInterpreterOptionsAddDelegate(options, (TfLiteDelegate*)foreign);
    REFUSED(!open_file(sample, options), "no delegate but XNNPACK's");
    TfLiteInterpreterOptionsDelete(options);
}

static void takes_null_for_each_object(void) {
    TfLiteInterpreterOptionsSetNumThreads(NULL, 1);
    TfLiteInterpreterOptionsAddDelegate(NULL, NULL);
    TfLiteInterpreterOptionsAddOperator(NULL, NULL);
    TfLiteInterpreterOptionsDelete(NULL);
    TfLiteInterpreterDelete(NULL);
    TfLiteSignatureRunnerDelete(NULL);
    TfLiteXNNPackDelegateDelete(NULL);
    CHECK(!TfLiteInterpreterOptionsCopy(NULL) && TfLiteInterpreterOptionsEnableCancellation(NULL, true));
    CHECK(TfLiteInterpreterAllocateTensors(NULL) && TfLiteInterpreterInvoke(NULL) && TfLiteInterpreterCancel(NULL));
    CHECK(TfLiteInterpreterResizeInputTensor(NULL, 0, NULL, 0) && TfLiteInterpreterResetVariableTensors(NULL));
    CHECK(!TfLiteInterpreterGetInputTensor(NULL, 0) && !TfLiteInterpreterOutputTensorIndices(NULL));
    CHECK(!TfLiteInterpreterGetSignatureRunner(NULL, NULL) && TfLiteSignatureRunnerInvoke(NULL));
    CHECK(!TfLiteTensorData(NULL) && !TfLiteTensorByteSize(NULL) && TfLiteTensorType(NULL) == kTfLiteNoType);
    CHECK(TfLiteTensorNumDims(NULL) == -1 && TfLiteTensorCopyToBuffer(NULL, NULL, 0));
}

int main(int count, char** arguments) {
    CHECK(count == 3 && TfLiteSchemaVersion() == 3);
    sample = arguments[1], fixtures = arguments[2];
    reads_a_digit();
    resizes();
    follows_a_shape_that_depends_on_the_data();
    allocates_a_static_output_beside_a_dynamic_one();
    reads_the_stored_data_of_an_input();
    uses_the_programs_buffers();
    refuses_a_buffer_that_it_cannot_use();
    takes_its_limits_from_the_environment();
    resets_its_state();
    runs_signatures_that_share_a_variable();
    refuses_what_it_cannot_open();
    takes_null_for_each_object();
    printf("all checks of %s passed\n", TfLiteVersion());
    return 0;
}
