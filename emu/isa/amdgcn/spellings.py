"""Instructions that later generations renamed. Where the assembler still takes an old name, its definition says so."""

from emu.isa.amdgcn.alu import conversions, scalar_integer, vector_float, vector_integer  # noqa: F401  (the old names)
from emu.isa.amdgcn.control import flow  # noqa: F401
from emu.isa.amdgcn.generations import GFX1250, SINCE_GFX11, SINCE_GFX12
from emu.isa.amdgcn.registry import respell

respell("s_flbit_i32", "s_cls_i32", SINCE_GFX11)
respell("s_flbit_i32_i64", "s_cls_i32_i64", SINCE_GFX11)
respell("v_addc_co_u32", "v_add_co_ci_u32", SINCE_GFX11)
respell("v_subb_co_u32", "v_sub_co_ci_u32", SINCE_GFX11)
respell("v_subbrev_co_u32", "v_subrev_co_ci_u32", SINCE_GFX11)
respell("v_subrev_u32", "v_subrev_nc_u32", SINCE_GFX11)
respell("v_ffbh_u32", "v_clz_i32_u32", SINCE_GFX11)
respell("v_ffbh_i32", "v_cls_i32", SINCE_GFX11)
respell("v_ffbl_b32", "v_ctz_i32_b32", SINCE_GFX11)
respell("v_mul_legacy_f32", "v_mul_dx9_zero_f32", SINCE_GFX11)
respell("v_cvt_pkrtz_f16_f32", "v_cvt_pk_rtz_f16_f32", SINCE_GFX11)
respell("v_cvt_flr_i32_f32", "v_cvt_floor_i32_f32", SINCE_GFX11)
respell("v_cvt_rpi_i32_f32", "v_cvt_nearest_i32_f32", SINCE_GFX11)
for _kind in ("u16", "i16", "u32", "i32"):
    respell(f"v_add_{_kind}", f"v_add_nc_{_kind}", SINCE_GFX11)
    respell(f"v_sub_{_kind}", f"v_sub_nc_{_kind}", SINCE_GFX11)
for _size in (32, 64):
    respell(f"s_ff1_i32_b{_size}", f"s_ctz_i32_b{_size}", SINCE_GFX11)
    respell(f"s_flbit_i32_b{_size}", f"s_clz_i32_u{_size}", SINCE_GFX11)
    respell(f"s_andn2_b{_size}", f"s_and_not1_b{_size}", SINCE_GFX11)
    respell(f"s_orn2_b{_size}", f"s_or_not1_b{_size}", SINCE_GFX11)
    for _logic, _use in (("and", "saveexec"), ("or", "saveexec"), ("and", "wrexec")):
        respell(f"s_{_logic}n1_{_use}_b{_size}", f"s_{_logic}_not0_{_use}_b{_size}", SINCE_GFX11)
        respell(f"s_{_logic}n2_{_use}_b{_size}", f"s_{_logic}_not1_{_use}_b{_size}", SINCE_GFX11)

respell("s_addc_u32", "s_add_co_ci_u32", SINCE_GFX12)
respell("s_subb_u32", "s_sub_co_ci_u32", SINCE_GFX12)
respell("s_addk_i32", "s_addk_co_i32", SINCE_GFX12)
respell("v_mad_u64_u32", "v_mad_co_u64_u32", SINCE_GFX12)
respell("v_mad_i64_i32", "v_mad_co_i64_i32", SINCE_GFX12)
for _kind in ("u32", "i32"):
    respell(f"s_add_{_kind}", f"s_add_co_{_kind}", SINCE_GFX12)
    respell(f"s_sub_{_kind}", f"s_sub_co_{_kind}", SINCE_GFX12)
for _verb in ("min", "max"):
    respell(f"v_{_verb}_f64", f"v_{_verb}_num_f64", SINCE_GFX12)
    respell(f"v_pk_{_verb}_f16", f"v_pk_{_verb}_num_f16", SINCE_GFX12)
for _verb in ("min", "max", "min3", "max3", "med3", "minmax", "maxmin"):
    for _kind in ("f16", "f32"):
        respell(f"v_{_verb}_{_kind}", f"v_{_verb}_num_{_kind}", SINCE_GFX12)

respell("s_getpc_b64", "s_get_pc_i64", GFX1250)
respell("s_setpc_b64", "s_set_pc_i64", GFX1250)
respell("s_swappc_b64", "s_swap_pc_i64", GFX1250)
