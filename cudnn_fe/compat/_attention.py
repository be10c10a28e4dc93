"""The attention methods of `pygraph`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import cudnn_fe as fe
from cudnn_fe._api.dialect import row_major
from cudnn_fe.compat import _enums as enums
from cudnn_fe.compat._declaring import NOT_SET, Declaring, is_array, with_out_dims
from cudnn_fe.compat._errors import UsageError
from cudnn_fe.compat._tensor import around, state_of
from cudnn_fe.compat._tensor import tensor as Tensor

if TYPE_CHECKING:
    from collections.abc import Callable

    Modifier = Callable[[Any, Tensor], Tensor]

# An argument's native keyword is its name in lower case, without "use_", unless it is here.
_KEYWORDS = {
    "fn": "score_mod",
    "o_f16": "o",
    "left_bound": "diagonal_band_left_bound",
    "right_bound": "diagonal_band_right_bound",
    "sliding_window": "sliding_window_length",
    "score_max": "logit_max",
}

# What only the peer's own kernels take.
_NUMERICS = ("softmax_precision", "attn_scale_prefolded")
_MASKS_AND_SCALES = ("kv_mask", "key_mask", "descale_k", "descale_v", "block_descale_k", "block_descale_v")
_PAGES = ("paged_attention_k_table", "paged_attention_v_table", "paged_attention_max_seq_len_kv")


def _keywords(arguments: dict[str, Any]) -> dict[str, Any]:
    """The arguments that were given, by their native keywords."""
    given = {name: value for name, value in arguments.items() if value is not None and name != "self"}
    options = {_KEYWORDS.get(name, name.lower().removeprefix("use_")): value for name, value in given.items()}
    flags = {
        _KEYWORDS.get(name, name.removeprefix("use_"))
        for name in given
        if name.startswith(("use_", "unfuse", "stats_use"))
    }
    return {name: True if name in flags else value for name, value in options.items() if name not in flags or value}


def _choose_stats(options: dict[str, Any]) -> None:
    given = [options.pop(name) for name in ("generate_stats",) if name in options]
    if "is_inference" in options:
        flag = options.pop("is_inference")
        given.append(not flag if isinstance(flag, bool) else flag)
    if len(given) != 1 or not isinstance(given[0], bool):
        raise UsageError("exactly one of generate_stats and is_inference must be given, as a bool")
    options["generate_stats"] = given[0]


def _choose_band(options: dict[str, Any], is_forward: bool) -> None:
    """Spell the causal flags and the window as an alignment and two bounds."""
    top_left, bottom_right = options.pop("causal_mask", False), options.pop("causal_mask_bottom_right", False)
    window, left, right = (
        options.pop("sliding_window_length", None),
        "diagonal_band_left_bound",
        "diagonal_band_right_bound",
    )
    for bound in (window, options.get(left), options.get(right)):
        if bound is not None and not hasattr(bound, "__index__"):
            raise UsageError(f"a window or a bound must be an int, not {bound!r:.60}")
    if is_forward and top_left and bottom_right:
        raise UsageError("use_causal_mask and use_causal_mask_bottom_right exclude each other")
    if is_forward and (top_left or bottom_right) and right in options:
        raise UsageError("a causal mask is a right bound of 0, so it excludes another right bound")
    if is_forward and window is not None and left in options:
        raise UsageError("a sliding window is a left bound, so it excludes another left bound")
    options.setdefault(left, window)
    if top_left or bottom_right:
        options.setdefault(right, 0)
    if bottom_right or (top_left and is_forward):
        options["diagonal_alignment"] = enums.diagonal_alignment["BOTTOM_RIGHT" if bottom_right else "TOP_LEFT"]


def _choose_dropout(options: dict[str, Any], is_forward: bool) -> None:
    dropout = options.get("dropout")
    is_random = isinstance(dropout, tuple) and len(dropout) == 3 and isinstance(dropout[0], float)
    is_masked = isinstance(dropout, tuple) and len(dropout) == (2 if is_forward else 3) and _is_tensor(dropout[0])
    if dropout is not None and not (is_random or is_masked):
        masked = "(mask, scale)" if is_forward else "(mask, scale, inverse scale)"
        raise UsageError(f"dropout must be (float probability, seed, offset) or {masked}")
    if not (is_random and options["dropout"][0]):
        options.pop("rng_dump", None)


def _is_tensor(value: object) -> bool:
    return isinstance(value, Tensor) or is_array(value)


class Attention(Declaring):
    @with_out_dims("O", "Stats", refused=[*_NUMERICS, *_MASKS_AND_SCALES, "block_descale_v_layout"])
    def sdpa(
        self,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        is_inference: bool | None = None,
        attn_scale: float | Tensor | None = None,
        bias: Tensor | None = None,
        block_mask: Tensor | None = None,
        use_alibi_mask: bool = False,
        use_padding_mask: bool = False,
        seq_len_q: Tensor | None = None,
        seq_len_kv: Tensor | None = None,
        use_causal_mask: bool = False,
        use_causal_mask_bottom_right: bool = False,
        sliding_window_length: int | None = None,
        diagonal_alignment: enums.diagonal_alignment = enums.diagonal_alignment.TOP_LEFT,
        diagonal_band_left_bound: int | None = None,
        diagonal_band_right_bound: int | None = None,
        dropout: tuple[Any, ...] | None = None,
        rng_dump: Tensor | None = None,
        paged_attention_k_table: Tensor | None = None,
        paged_attention_v_table: Tensor | None = None,
        paged_attention_max_seq_len_kv: int | None = None,
        compute_data_type: enums.data_type = NOT_SET,
        name: str = "",
        score_mod: Modifier | None = None,
        generate_stats: bool | None = None,
        implementation: enums.attention_implementation = enums.attention_implementation.AUTO,
        score_max: Tensor | None = None,
        score_sum_exp: Tensor | None = None,
        *,
        max_total_seq_len_q: int | None = None,
        max_total_seq_len_kv: int | None = None,
        sink_token: Tensor | None = None,
        unfuse_fma: bool = False,
        cu_seq_len_q: Tensor | None = None,
        cu_seq_len_kv: Tensor | None = None,
        stats_use_log2: bool = False,
    ) -> list[Any]:
        return self._attend("sdpa", locals())

    @with_out_dims("dQ", "dK", "dV")
    def sdpa_backward(
        self,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        o: Tensor,
        dO: Tensor,
        stats: Tensor,
        attn_scale: float | Tensor | None = None,
        bias: Tensor | None = None,
        dBias: Tensor | None = None,
        use_alibi_mask: bool = False,
        use_padding_mask: bool = False,
        seq_len_q: Tensor | None = None,
        seq_len_kv: Tensor | None = None,
        max_total_seq_len_q: int | None = None,
        max_total_seq_len_kv: int | None = None,
        use_causal_mask: bool = False,
        use_causal_mask_bottom_right: bool = False,
        sliding_window_length: int | None = None,
        diagonal_alignment: enums.diagonal_alignment = enums.diagonal_alignment.TOP_LEFT,
        diagonal_band_left_bound: int | None = None,
        diagonal_band_right_bound: int | None = None,
        dropout: tuple[Any, ...] | None = None,
        rng_dump: Tensor | None = None,
        use_deterministic_algorithm: bool = False,
        compute_data_type: enums.data_type = NOT_SET,
        name: str = "",
        score_mod: Modifier | None = None,
        score_mod_bprop: Modifier | None = None,
        sink_token: Tensor | None = None,
        dSink_token: Tensor | None = None,
    ) -> list[Any]:
        return self._attend("sdpa_backward", locals())

    @with_out_dims("O", "Stats", "Amax_S", "Amax_O", refused=[*_NUMERICS, "sf_o"])
    def sdpa_fp8(
        self,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        descale_q: Tensor,
        descale_k: Tensor,
        descale_v: Tensor,
        descale_s: Tensor,
        scale_s: Tensor,
        scale_o: Tensor,
        is_inference: bool | None = None,
        attn_scale: float | Tensor | None = None,
        bias: Tensor | None = None,
        use_alibi_mask: bool = False,
        use_padding_mask: bool = False,
        seq_len_q: Tensor | None = None,
        seq_len_kv: Tensor | None = None,
        use_causal_mask: bool = False,
        use_causal_mask_bottom_right: bool = False,
        sliding_window: int | None = None,
        diagonal_alignment: enums.diagonal_alignment = enums.diagonal_alignment.TOP_LEFT,
        left_bound: int | None = None,
        right_bound: int | None = None,
        dropout: tuple[Any, ...] | None = None,
        rng_dump: Tensor | None = None,
        paged_attention_k_table: Tensor | None = None,
        paged_attention_v_table: Tensor | None = None,
        paged_attention_max_seq_len_kv: int | None = None,
        compute_data_type: enums.data_type = NOT_SET,
        name: str = "",
        fn: Modifier | None = None,
        generate_stats: bool | None = None,
        score_max: Tensor | None = None,
        score_sum_exp: Tensor | None = None,
        *,
        implementation: enums.attention_implementation = enums.attention_implementation.AUTO,
        max_total_seq_len_q: int | None = None,
        max_total_seq_len_kv: int | None = None,
        sink_token: Tensor | None = None,
        unfuse_fma: bool = False,
        cu_seq_len_q: Tensor | None = None,
        cu_seq_len_kv: Tensor | None = None,
        stats_use_log2: bool = False,
    ) -> list[Any]:
        return self._attend("sdpa_fp8", locals())

    @with_out_dims("dQ", "dK", "dV", "amax_dQ", "amax_dK", "amax_dV", "amax_dP")
    def sdpa_fp8_backward(
        self,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        o: Tensor,
        dO: Tensor,
        stats: Tensor,
        descale_q: Tensor,
        descale_k: Tensor,
        descale_v: Tensor,
        descale_o: Tensor,
        descale_dO: Tensor,
        descale_s: Tensor,
        descale_dP: Tensor,
        scale_s: Tensor,
        scale_dQ: Tensor,
        scale_dK: Tensor,
        scale_dV: Tensor,
        scale_dP: Tensor,
        attn_scale: float | Tensor | None = None,
        use_padding_mask: bool = False,
        seq_len_q: Tensor | None = None,
        seq_len_kv: Tensor | None = None,
        use_causal_mask: bool = False,
        use_causal_mask_bottom_right: bool = False,
        use_deterministic_algorithm: bool = False,
        dropout: tuple[Any, ...] | None = None,
        compute_data_type: enums.data_type = NOT_SET,
        name: str = "",
        *,
        diagonal_alignment: enums.diagonal_alignment = enums.diagonal_alignment.TOP_LEFT,
        left_bound: int | None = None,
        right_bound: int | None = None,
        sink_token: Tensor | None = None,
        dSink_token: Tensor | None = None,
        max_total_seq_len_q: int | None = None,
        max_total_seq_len_kv: int | None = None,
    ) -> list[Any]:
        return self._attend("sdpa_fp8_backward", locals())

    @with_out_dims("O", "Stats", "Amax_O", refused=[*_NUMERICS, *_PAGES])
    def sdpa_mxfp8(
        self,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        descale_q: Tensor,
        descale_k: Tensor,
        descale_v: Tensor,
        attn_scale: float | Tensor | None = None,
        use_causal_mask: bool = False,
        use_causal_mask_bottom_right: bool = False,
        diagonal_alignment: enums.diagonal_alignment = enums.diagonal_alignment.TOP_LEFT,
        diagonal_band_left_bound: int | None = None,
        diagonal_band_right_bound: int | None = None,
        compute_data_type: enums.data_type = NOT_SET,
        name: str = "",
        generate_stats: bool | None = None,
        sink_token: Tensor | None = None,
        unfuse_fma: bool = False,
        implementation: enums.attention_implementation = enums.attention_implementation.AUTO,
        use_padding_mask: bool = False,
        seq_len_q: Tensor | None = None,
        seq_len_kv: Tensor | None = None,
        max_total_seq_len_q: int | None = None,
        max_total_seq_len_kv: int | None = None,
        cu_seq_len_q: Tensor | None = None,
        cu_seq_len_kv: Tensor | None = None,
    ) -> list[Any]:
        return self._attend("sdpa_mxfp8", locals())

    @with_out_dims("dQ", "dK", "dV", "amax_dQ", "amax_dK", "amax_dV")
    def sdpa_mxfp8_backward(
        self,
        q: Tensor,
        q_T: Tensor,
        k: Tensor,
        k_T: Tensor,
        v: Tensor,
        o_f16: Tensor,
        dO_f16: Tensor,
        dO: Tensor,
        dO_T: Tensor,
        stats: Tensor,
        descale_q: Tensor,
        descale_q_T: Tensor,
        descale_k: Tensor,
        descale_k_T: Tensor,
        descale_v: Tensor,
        descale_dO: Tensor,
        descale_dO_T: Tensor,
        attn_scale: float | Tensor | None = None,
        use_padding_mask: bool = False,
        seq_len_q: Tensor | None = None,
        seq_len_kv: Tensor | None = None,
        use_causal_mask: bool = False,
        use_causal_mask_bottom_right: bool = False,
        diagonal_alignment: enums.diagonal_alignment = enums.diagonal_alignment.TOP_LEFT,
        left_bound: int | None = None,
        right_bound: int | None = None,
        use_deterministic_algorithm: bool = False,
        dropout: tuple[Any, ...] | None = None,
        compute_data_type: enums.data_type = NOT_SET,
        name: str = "",
        sink_token: Tensor | None = None,
        dSink_token: Tensor | None = None,
        max_total_seq_len_q: int | None = None,
        max_total_seq_len_kv: int | None = None,
    ) -> list[Any]:
        return self._attend("sdpa_mxfp8_backward", locals())

    scaled_dot_product_flash_attention = sdpa
    scaled_dot_product_flash_attention_backward = sdpa_backward

    def _attend(self, method: str, arguments: dict[str, Any]) -> list[Any]:
        options, is_forward = _keywords(arguments), "backward" not in method
        if is_forward:
            _choose_stats(options)
        _choose_band(options, is_forward)
        _choose_dropout(options, is_forward)
        scale = options.get("attn_scale", 1.0)
        if not isinstance(scale, float) and not _is_tensor(scale):
            raise UsageError(f"attn_scale must be a float or a tensor, not {type(scale).__name__} {scale!r:.60}")
        for modifier in options.keys() & {"score_mod", "score_mod_bprop"}:
            if not callable(options[modifier]):
                raise UsageError(f"{modifier} must be a function, not {type(options[modifier]).__name__}")
            options[modifier] = self._modifier(options[modifier])
        compute, name = options.pop("compute_data_type", None), options.pop("name")
        results: list[Any] = self._add(method, compute, name, **options)
        data_count = 1 if is_forward else 3
        for result in results[:data_count]:
            state_of(result).layout = row_major
        for result in filter(None, results[data_count:]):
            state_of(result).takes_graph_type = False  # cuDNN writes statistics as FLOAT, whatever is declared
        return results

    def _modifier(self, function: Modifier) -> Callable[[Any, fe.Tensor_attributes], Any]:
        """The function adds its nodes to the graph that it is traced on, and declares tensors on ours."""
        kind, roster = type(self), self._roster

        def traced(builder: Any, scores: fe.Tensor_attributes) -> Any:
            inner: Attention = kind.__new__(kind)
            inner._core, inner._builder, inner._roster = roster.graph, builder, roster
            inner._is_final = False
            return inner._native(function(inner, around(scores)))

        return traced
