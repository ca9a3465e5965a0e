"""Hand-written libraries with the generated interface, so that the harness is tested apart from the compiler."""

import numpy as np

from onnx2c_edge.graph import FLOAT32, INT8, Graph, Port, Tensor


def _port(name, shape, dtype):
    return Port(name, shape, dtype, Tensor(name, shape, dtype))


GRAPH = Graph(
    inputs=(_port("x", (1, 3), INT8), _port("gain", (), FLOAT32)),
    outputs=(_port("negated", (1, 3), INT8), _port("doubled", (), FLOAT32)),
    nodes=(),
)
WORK = "for (int i = 0; i < 3; i++) arena[4 + i] = (uint8_t)-arena[4 + i]; *net_input1(arena) *= 2;"

_HEADER = """#include <stdint.h>
#define NET_ARENA_SIZE 11
#define NET_ARENA_ALIGN 4
#define NET_ALIGNED __attribute__((aligned(4)))
static inline int8_t *net_input0(uint8_t *arena) { return (int8_t *)arena + 4; }
static inline float *net_input1(void *arena) { return arena; }
#define net_output0 net_input0
#define net_output1 net_input1
void net_run(uint8_t *arena);
"""
_CMAKE = "add_library(net STATIC net.c)\ntarget_include_directories(net PUBLIC .)\n"


def library(body=WORK):
    source = f'#include "net.h"\nvoid net_run(uint8_t *arena) {{ {body} }}\n'
    return {"net.h": _HEADER, "net.c": source, "CMakeLists.txt": _CMAKE}


def sample(x=(1, -2, 3), gain=1.5):
    return [np.array([x], np.int8), np.array(gain, np.float32)]
