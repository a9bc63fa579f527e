"""A fast neural-network inference engine.

    session = ulna.load("model.tflite").session()
    (scores,) = session.run(image)

`ulna.litert` stands in for `tflite_runtime.interpreter` and `ai_edge_litert.interpreter`, and `ulna.onnxruntime` for
`onnxruntime`.
"""

from ._native import Model, Outputs, Placement, Port, Session, Signature, Step, __version__, load

__all__ = ["Model", "Outputs", "Placement", "Port", "Session", "Signature", "Step", "__version__", "load"]
