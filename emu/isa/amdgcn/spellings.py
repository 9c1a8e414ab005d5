"""Instructions that later generations renamed. The assembler still takes the old names, so they stay."""

from emu.isa.amdgcn.alu import conversions, scalar_integer, vector_float, vector_integer  # noqa: F401  (the old names)
from emu.isa.amdgcn.control import flow  # noqa: F401
from emu.isa.amdgcn.registry import respell
from emu.targets import Feature

_SINCE_GFX11 = {
    "s_flbit_i32": "s_cls_i32",
    "s_flbit_i32_i64": "s_cls_i32_i64",
    "v_addc_co_u32": "v_add_co_ci_u32",
    "v_subb_co_u32": "v_sub_co_ci_u32",
    "v_subbrev_co_u32": "v_subrev_co_ci_u32",
    "v_subrev_u32": "v_subrev_nc_u32",
    "v_ffbh_u32": "v_clz_i32_u32",
    "v_ffbh_i32": "v_cls_i32",
    "v_ffbl_b32": "v_ctz_i32_b32",
    "v_mul_legacy_f32": "v_mul_dx9_zero_f32",
    "v_cvt_pkrtz_f16_f32": "v_cvt_pk_rtz_f16_f32",
    "v_cvt_flr_i32_f32": "v_cvt_floor_i32_f32",
    "v_cvt_rpi_i32_f32": "v_cvt_nearest_i32_f32",
    **{f"v_{verb}_{kind}": f"v_{verb}_nc_{kind}" for verb in ("add", "sub") for kind in ("u16", "i16", "u32", "i32")},
}
for _size in (32, 64):
    _SINCE_GFX11 |= {f"s_ff1_i32_b{_size}": f"s_ctz_i32_b{_size}", f"s_flbit_i32_b{_size}": f"s_clz_i32_u{_size}"}
    for _logic in ("and", "or"):
        _SINCE_GFX11[f"s_{_logic}n2_b{_size}"] = f"s_{_logic}_not1_b{_size}"
    for _logic, _use in (("and", "saveexec"), ("or", "saveexec"), ("and", "wrexec")):
        for _inverted in (0, 1):
            _SINCE_GFX11[f"s_{_logic}n{_inverted + 1}_{_use}_b{_size}"] = f"s_{_logic}_not{_inverted}_{_use}_b{_size}"

_SINCE_GFX12 = {
    "s_addc_u32": "s_add_co_ci_u32",
    "s_subb_u32": "s_sub_co_ci_u32",
    "s_addk_i32": "s_addk_co_i32",
    "v_mad_u64_u32": "v_mad_co_u64_u32",
    "v_mad_i64_i32": "v_mad_co_i64_i32",
    **{f"s_{verb}_{kind}": f"s_{verb}_co_{kind}" for verb in ("add", "sub") for kind in ("u32", "i32")},
    **{f"v_{verb}_f64": f"v_{verb}_num_f64" for verb in ("min", "max")},
    **{f"v_pk_{verb}_f16": f"v_pk_{verb}_num_f16" for verb in ("min", "max")},
    **{
        f"v_{verb}_{kind}": f"v_{verb}_num_{kind}"
        for verb in ("min", "max", "min3", "max3", "med3", "minmax", "maxmin")
        for kind in ("f16", "f32")
    },
}
_ON_GFX1250 = {"s_getpc_b64": "s_get_pc_i64", "s_setpc_b64": "s_set_pc_i64", "s_swappc_b64": "s_swap_pc_i64"}

for _names, _needs in ((_SINCE_GFX11, Feature.GFX11), (_SINCE_GFX12, Feature.GFX12), (_ON_GFX1250, Feature.GFX1250)):
    for _old, _new in _names.items():
        respell(_old, _new, _needs)
