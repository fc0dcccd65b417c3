"""pip install --no-deps openvino . && pytest --conform-backend openvino"""

import opconform
from opconform.contract import AdapterContract


class TestOpenVino(AdapterContract):
    backend = "openvino"
    operator = "gather"


test_operators = opconform.suite("gather", "instance_norm", "roi_align")
