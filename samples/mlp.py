import numpy as np

def dense(x, w):
    return x @ w

def block(x, w1, w2):
    h = np.tanh(dense(x, w1))
    return dense(h, w2.T)

def model(x, w1, w2):
    return block(x, w1, w2)
