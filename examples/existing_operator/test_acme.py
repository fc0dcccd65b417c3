import acme
import torch

import opconform

call = torch.linspace(-2, 2, 24).view(3, 8), torch.linspace(1, -1, 8).sin(), 3.0
op = opconform.Operator.from_examples("acme", lambda x, b, gain: gain * (x + b).relu(), [call])
node = opconform.Node("com.acme::BiasRelu", onnxruntime="libacme.so")
test_acme = opconform.suite(op, torch=acme.biased, onnx=node, custom_translation_table=acme.TABLE)
