"""Graph to graph. Each pass computes the same outputs, and leaves a graph that `graph/check.py` accepts.

Integer results keep every bit. Float arithmetic is taken for that of real numbers: constants fold into weights, so
roundings move, and a product with a constant 0 is 0 even of NaN or infinity.
"""

from onnx2c_edge.graph import Graph
from onnx2c_edge.passes.caches import settle_caches
from onnx2c_edge.passes.control import remove_dead_results, throughout, with_each_node
from onnx2c_edge.passes.dead_code import remove_dead_code
from onnx2c_edge.passes.dead_taps import remove_dead_taps
from onnx2c_edge.passes.distances import join_distances
from onnx2c_edge.passes.formulas import merge_elementwise, merge_functions_of_one_tensor
from onnx2c_edge.passes.fourier_bases import recognise_fourier_bases
from onnx2c_edge.passes.fusion import fuse
from onnx2c_edge.passes.gathered_tables import slice_gathered_tables
from onnx2c_edge.passes.layout import absorb_input_reshapes, settle_layout
from onnx2c_edge.passes.mask_inputs import with_mask_inputs
from onnx2c_edge.passes.masks import recognise_masks
from onnx2c_edge.passes.norms_of_products import join_norms_of_products
from onnx2c_edge.passes.overlap_add import recognise_overlap_add
from onnx2c_edge.passes.padding import fold_padding
from onnx2c_edge.passes.patches import resolve_patches
from onnx2c_edge.passes.real_masks import join_real_masks
from onnx2c_edge.passes.recurrences import join_recurrences
from onnx2c_edge.passes.scalings import fold_scalings
from onnx2c_edge.passes.scans import broadcast_scans
from onnx2c_edge.passes.spectra import fuse_spectra
from onnx2c_edge.passes.tables import fold_clamps, tabulate
from onnx2c_edge.passes.trees import join_trees
from onnx2c_edge.passes.watch import after_step

__all__ = [
    "SIMPLIFICATIONS",
    "merge_elementwise",
    "merge_functions_of_one_tensor",
    "recognise_masks",
    "simplify",
    "tabulate",
    "throughout",
    "with_each_node",
    "with_mask_inputs",
]

SIMPLIFICATIONS = {
    "dead-results": remove_dead_results,
    "broadcast-scans": broadcast_scans,
    "join-distances": join_distances,
    "join-trees": join_trees,
    "gathered-tables": slice_gathered_tables,
    "join-recurrences": join_recurrences,
    "patches": resolve_patches,
    "fold-padding": fold_padding,
    "dead-taps": remove_dead_taps,
    "fold-scalings": fold_scalings,
    "dead-code": remove_dead_code,
    "fourier-bases": recognise_fourier_bases,
    "real-masks": join_real_masks,
    "spectra": fuse_spectra,
    "overlap-add": recognise_overlap_add,
    "layout": settle_layout,
    "dead-moves": remove_dead_code,
    "input-reshapes": absorb_input_reshapes,
    "caches": settle_caches,
    "fuse": fuse,
    "join-norms": join_norms_of_products,
    "clamps": fold_clamps,
}


def simplify(graph: Graph, without: str | None = None) -> Graph:
    """For graphs in float form, integer form or both. Integer results keep every bit."""
    return throughout(graph, lambda each: _simplify(each, without))


def _simplify(graph: Graph, without: str | None) -> Graph:
    for name, simplification in SIMPLIFICATIONS.items():
        graph = after_step(name, graph if name == without else simplification(graph))
    return graph
