"""Small networks that cut images apart and join them. Each takes x, [1,4,8,6], and gives y."""

from tests.models import normal, parse

_SAME = "Conv<pads=[1,1,1,1]>"
_NODES = {
    "inception": f"""a = Conv(s, w4)  b = {_SAME}(s, v4)  c = MaxPool<kernel_shape=[3,3], pads=[1,1,1,1]>(s)
        j = Concat<axis=1>(a, b, c)  r = Relu(j)  y = Conv(r, w12)""",
    "dense": f"""a = {_SAME}(s, v4)  j = Concat<axis=1>(s, a)  b = Conv(j, w8)  k = Concat<axis=1>(j, b)
        y = Conv(k, w12)""",
    "cropped skip": """a = Conv(s, v4)  c = Slice(s, ones, minus_ones, plane)  j = Concat<axis=1>(c, a)
        y = Conv(j, w8)""",
    "split": """a, b = Split<axis=1, num_outputs=2>(s)  c = Conv(b, w2)  j = Concat<axis=1>(a, c)  y = Conv(j, w6)""",
    "shuffle": """c = Conv(s, w4)  j = Concat<axis=1>(s, c)
        g = Reshape(j, groups)  t = Transpose<perm=[0,2,1,3,4]>(g)  u = Reshape(t, image)
        a, b = Split<axis=1, num_outputs=2>(u)  d = Conv(b, w4)  k = Concat<axis=1>(a, d)  y = Conv(k, w8)""",
    "one channel": """a = Conv(s, single)  b = Relu(a)  j = Concat<axis=1>(a, b)  y = Conv(j, w2)""",
    "coordinates": """j = Concat<axis=1>(grid, s)  y = Conv(j, w6)""",
    "rows and columns": """a = Conv(s, w4)  b = Conv(s, w4)  j = Concat<axis=2>(a, b)  k = Concat<axis=3>(j, j)
        c = Slice(k, minus_ones, before_all, plane, back)  y = Conv(c, w4)""",
    "padded": f"""p = Pad(s, pads, half)  a = {_SAME}(p, v4)  j = Concat<axis=1>(p, a)  y = Conv(j, w8)""",
}
NAMES = list(_NODES)


def branching(name):
    return parse(
        f"(float[1,4,8,6] x) => (y) {{ s = {_SAME}(x, v4)  {_NODES[name]} }}",
        **{f"w{n}": normal(4, n, 1, 1) / n**0.5 for n in (2, 4, 6, 8, 12)},
        v4=normal(4, 4, 3, 3) / 6,
        single=normal(1, 4, 1, 1),
        grid=normal(1, 2, 8, 6),
        ones=[1, 1],
        minus_ones=[-1, -1],
        before_all=[-99, -99],
        back=[-2, -1],
        plane=[2, 3],
        groups=[1, 2, 4, 8, 6],
        image=[1, 8, 8, 6],
        pads=[0, 0, 3, 1, 0, 0, 4, 0],
        half=0.5,
    )
