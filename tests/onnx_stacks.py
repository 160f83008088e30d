"""Random stacks of layers on an image whose height and width are named."""

import random

import numpy as np
from onnx import TensorProto, helper, numpy_helper


class Stack:
    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.nodes, self.stored = [], []

    def node(self, op, *inputs, **attributes):
        names = [item if isinstance(item, str) else self.store(item) for item in inputs]
        self.nodes.append(helper.make_node(op, names, [f"v{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def store(self, array):
        self.stored.append(numpy_helper.from_array(np.asarray(array), f"c{len(self.stored)}"))
        return self.stored[-1].name

    def pair(self, *choices):
        return [self.rng.choice(choices) for _ in "hw"]

    def convolve(self, x):
        weight = np.ones((1, 1, *self.pair(1, 2, 3, 5)), "f")
        pads = self.pair(0, 0, 1, 2) * 2
        return self.node(
            "Conv", x, weight, strides=self.pair(1, 1, 2, 3), dilations=self.pair(1, 1, 2), pads=pads
        )

    def pool(self, x):
        op, window = self.rng.choice(["MaxPool", "AveragePool"]), self.pair(2, 3)
        return self.node(op, x, kernel_shape=window, strides=window, ceil_mode=self.rng.randrange(2))

    def resize(self, x):
        return self.node("Resize", x, "", np.array([1, 1, *self.pair(2, 2, 3, 1.5)], "f"))

    def grow(self, x):
        window = self.pair(2, 3)
        return self.node("ConvTranspose", x, np.ones((1, 1, *window), "f"), strides=window)

    def pad(self, x):
        mode = self.rng.choice(["constant", "constant", "reflect"])
        return self.node("Pad", x, [0, 0, *self.pair(0, 1, 3), 0, 0, *self.pair(0, 1, 2)], mode=mode)

    def cut(self, x):
        return self.node("Slice", x, self.pair(0, 0, 1), self.pair(-1, 12, 2**31), [2, 3], self.pair(1, 1, 2))

    def fold(self, x):
        split = self.node("Reshape", x, [0, 0, 0, -1, self.rng.choice([2, 3, 4])])
        return self.node("ReduceMean", split, [4], keepdims=0)

    def skip(self, x):
        window = [self.rng.choice([2, 2, 3])] * 2
        small = self.node("Conv", x, np.ones((1, 1, *window), "f"), strides=window)
        inner = self.rng.choice([self.skip, self.pad, lambda same: same, lambda same: same])(small)
        large = self.node("Resize", inner, "", np.array([1, 1, *window], "f"))
        if self.rng.randrange(2):
            return self.node("Add", large, x)
        return self.node("ReduceMax", self.node("Concat", large, x, axis=1), [1])


def random_stack(seed):
    stack, x = Stack(seed), "x"
    layers = [
        stack.convolve,
        stack.pool,
        stack.resize,
        stack.grow,
        stack.pad,
        stack.cut,
        stack.fold,
        stack.skip,
    ]
    for _ in range(stack.rng.randint(2, 5)):
        x = stack.rng.choice(layers)(x)
    image = helper.make_tensor_value_info("x", TensorProto.FLOAT, [1, 1, "height", "width"])
    result = helper.make_tensor_value_info(x, TensorProto.FLOAT, None)
    graph = helper.make_graph(stack.nodes, "stack", [image], [result], stack.stored)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=10)
