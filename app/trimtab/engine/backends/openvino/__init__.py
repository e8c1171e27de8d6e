"""The step on OpenVINO, which needs no compiler.

`export` writes its graph, and `step` fills and runs that.
"""

import sys

# OpenVINO reports each import to its makers, unless this package is missing.
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
