"""Small TFLite models, built without a converter."""

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from anftrace import Value

_TYPES = {"f32": 0, "f16": 1, "i32": 2, "i64": 4, "str": 5, "bool": 6, "c64": 8, "f64": 10}


class Graph:
    """`Graph("main", x="f32[2]").op("RELU", "x", y="f32[2]")`. A list or an array is a constant."""

    def __init__(self, name="main", **inputs):
        self.name, self.inputs, self.tensors, self.nodes, self.outputs = (
            name,
            list(inputs),
            dict(inputs),
            [],
            [],
        )

    def op(self, op, *operands, options=None, **results):
        names = []
        for operand in operands:
            if operand is not None and not isinstance(operand, str):
                array = np.asarray(operand)
                self.tensors[f"c{len(self.tensors)}"] = array.astype("f" if array.dtype.kind == "f" else "i")
                operand = list(self.tensors)[-1]
            names.append(operand)
        self.tensors |= results
        self.nodes.append((op, names, list(results), options))
        self.outputs = list(results)
        return self

    def returning(self, *names):
        self.outputs = list(names)
        return self


def options(kind, **fields):
    made = getattr(schema, f"{kind}OptionsT")()
    vars(made).update(fields)
    return made


def build(*graphs, signatures=()):
    model = schema.ModelT(version=3, operatorCodes=[], buffers=[schema.BufferT()], signatureDefs=[])
    model.subgraphs = [_subgraph(model, graph) for graph in graphs]
    for key, number in dict(signatures).items():
        inputs = [schema.TensorMapT("x", 0)]
        model.signatureDefs.append(schema.SignatureDefT(inputs, [], key, number))
    return pack(model)


def pack(model):
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def _subgraph(model, graph):
    def indices(names):
        return [-1 if name is None else list(graph.tensors).index(name) for name in names]

    operators = []
    for op, operands, results, settings in graph.nodes:
        number = getattr(schema.BuiltinOperator, op, schema.BuiltinOperator.CUSTOM)
        custom = op if number == schema.BuiltinOperator.CUSTOM else None
        model.operatorCodes.append(
            schema.OperatorCodeT(min(number, 127), custom, 1 + (op == "BROADCAST_TO"), number)
        )
        operator = schema.OperatorT(len(model.operatorCodes) - 1, indices(operands), indices(results))
        if settings and hasattr(schema.BuiltinOptions2, type(settings).__name__[:-1]):
            operator.builtinOptions2Type = getattr(schema.BuiltinOptions2, type(settings).__name__[:-1])
            operator.builtinOptions2 = settings
        elif settings:
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, type(settings).__name__[:-1])
            operator.builtinOptions = settings
        operators.append(operator)
    tensors = [_tensor(model, name, content) for name, content in graph.tensors.items()]
    return schema.SubGraphT(tensors, indices(graph.inputs), indices(graph.outputs), operators, graph.name)


def _tensor(model, name, content):
    if isinstance(content, str):
        value = Value.parse(content)
        shape, has_rank = value.shape or (), value.shape is not None
        stored, signature = [n or 1 for n in shape], [n or -1 for n in shape]
        return schema.TensorT(
            stored, _TYPES[value.dtype], name=name, shapeSignature=signature, hasRank=has_rank
        )
    model.buffers.append(schema.BufferT(np.frombuffer(content.tobytes(), np.uint8)))
    return schema.TensorT(list(content.shape), 2 * (content.dtype.kind == "i"), len(model.buffers) - 1, name)
