//! Reads TFLite (LiteRT) models into Ulna networks.
