"""The kinds of ONNX node, by what they do to rounding errors."""


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


MOVING = _names("""
    Compress Concat ConcatFromSequence DepthToSpace Dropout Expand Flatten Gather GatherElements
    GatherND Identity Reshape SequenceAt SequenceConstruct SequenceErase SequenceInsert
    SequenceLength Shape Size Slice SpaceToDepth Split SplitToSequence Squeeze Tile Transpose
    Unsqueeze
""")
# These give what they took, in another form.
CONVERTING = MOVING | _names("Cast CastLike DequantizeLinear DynamicQuantizeLinear QuantizeLinear")
ELEMENTWISE = _names("Add Div Mul Sub")
# These are one step, which rounds its result at most.
SIMPLE = (CONVERTING | ELEMENTWISE) | _names("""
    Abs Acos Acosh ArgMax ArgMin Asin Asinh Atan Atanh Ceil Clip Constant ConstantOfShape Cosh Equal
    Exp EyeLike Floor GlobalMaxPool Greater GreaterOrEqual Hardmax IsInf IsNaN LeakyRelu Less
    LessOrEqual Log Max MaxPool Min Mod Neg NonZero OneHot PRelu Pad Pow Reciprocal ReduceMax
    ReduceMin Relu ReverseSequence Round ScatterElements ScatterND Sign Sinh Sqrt Tan TopK Trilu
    Unique Where
""")
COUNTING = _names("CumSum Range ReduceSum")  # So are these, on small whole numbers.
# These are one step too: sums of products.
PRODUCTS = _names("Conv ConvTranspose FusedConv FusedGemm FusedMatMul Gemm MatMul")
# These are off by a rounding of 1, as their textbook forms are near 0; the gated ones, of x.
BOUNDED = _names("Celu Cos Elu Erf HardSigmoid Selu Sigmoid Sin Softplus Tanh")
GATED = _names("BiasGelu FastGelu Gelu HardSwish Mish QuickGelu Swish")
NORMS = _names("""
    LayerNormalization RMSNormalization SimplifiedLayerNormalization SkipLayerNormalization
    SkipSimplifiedLayerNormalization
""")
RANDOM = _names(
    "Bernoulli Multinomial RandomNormal RandomNormalLike RandomUniform RandomUniformLike"
)
STEPWISE = _names("Ceil Floor Round Sign")
QUANTISERS = _names("QuantizeLinear DynamicQuantizeLinear")
# By type, the positions of the inputs that are quantised values.
QUANTISED_INPUTS = {
    **dict.fromkeys(_names("ConvInteger MatMulInteger MatMulIntegerToFloat QAttention"), (0, 1)),
    **dict.fromkeys(_names("QLinearConv QLinearMatMul QGemm QLinearAdd QLinearMul"), (0, 3)),
    **dict.fromkeys(_names("DequantizeLinear GatherBlockQuantized QLinearSigmoid"), (0,)),
    **dict.fromkeys(_names("DynamicQuantizeMatMul MatMulNBits"), (1,)),
    "DynamicQuantizeLSTM": (1, 2),
}
# These may quantise their first input to 8 bits themselves.
SELF_QUANTISING = _names("DynamicQuantizeMatMul DynamicQuantizeLSTM MatMulNBits")
# onnx.reference goes through their elements in a Python loop.
LOOPED = _names("""
    Col2Im DeformConv GridSample LRN MaxUnpool NonMaxSuppression RoiAlign ScatterElements
""")


def has_weights(kind: str) -> bool:
    """Whether such nodes do the bulk of a model's arithmetic."""
    return any(word in kind for word in ("MatMul", "Gemm", "Conv", "Attention", "LSTM", "GRU"))


def is_requantising(kind: str) -> bool:
    """Whether such nodes take quantised values and give others."""
    return kind.startswith("QLinear") or kind == "QGemm"
