import pytest
import torch
import torch.nn.functional as F

from emu.runtime.torch import autocast

pytestmark = pytest.mark.usefixtures("gpu")
f16, bf16, f32, f64 = torch.float16, torch.bfloat16, torch.float32, torch.float64

# A few from each list in torch's manual, "CUDA Op-Specific Behavior": the call, its input's type and its result's.
CALLS = {
    "matmul": (lambda x: x @ x, f32, "lower"),
    "linear": (lambda x: F.linear(x, x, x[0]), f32, "lower"),
    "einsum": (lambda x: torch.einsum("ij,jk", x, x), f32, "lower"),
    "multi_dot": (lambda x: torch.linalg.multi_dot([x, x, x]), f32, "lower"),
    "conv1d": (lambda x: F.conv1d(x[None], x[..., None]), f32, "lower"),
    "attention": (lambda x: F.scaled_dot_product_attention(*[x[None, None]] * 3), f32, "lower"),
    "double": (lambda x: x @ x, f64, f64),
    "in place": (lambda x: x.clone().addmm_(x, x), f32, f32),
    "out": (lambda x: torch.mm(x, x, out=torch.empty_like(x)), f32, f32),
    "unlisted": (torch.relu, "lower", "lower"),
    "exp": (torch.exp, "lower", f32),
    "rpow": (lambda x: 2**x, "lower", f32),
    "rtruediv": (lambda x: 2 / x, "lower", f32),
    "layer_norm": (lambda x: F.layer_norm(x, (8,)), "lower", f32),
    "cross_entropy": (lambda x: F.cross_entropy(x, x[0].long()), "lower", f32),
    "normalize": (F.normalize, "lower", f32),
    "norm": (lambda x: torch.ops.aten.norm(x), "lower", f32),
    "softmax": (lambda x: x.softmax(0), "lower", f32),
    "sum": (lambda x: x.sum(0), "lower", f32),
    "sum in a given type": (lambda x: x.sum(0, dtype=f16), "lower", f16),
    "sum of integers": (torch.sum, torch.int32, torch.int64),
    "dot": (lambda x: x[0].dot(x[0]), "lower", "lower"),
    "mixed dot": (lambda x: x[0].dot(x[0].float()), "lower", f32),
}


@pytest.mark.parametrize("lower", [f16, bf16], ids=str)
@pytest.mark.parametrize("name", CALLS)
def test_type_of_the_result(name, lower):
    call, given, expected = (lower if item == "lower" else item for item in CALLS[name])
    x = torch.ones(8, 8, dtype=given, device="cuda")
    for scope in (torch.enable_grad(), torch.inference_mode()):
        with scope, torch.autocast("cuda", lower):
            result = call(x)
        assert (result.dtype, result.device.type) == (expected, "cuda")


def test_every_operator_that_torch_casts_for_cuda_has_a_policy():
    has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key
    autocast._unregister()
    names = [name for name in torch._C._dispatch_get_all_op_names() if name.startswith("aten::")]
    registered = {name for name in names if has_kernel(name, "AutocastCUDA")}
    assert {operator.name() for operator in autocast.policies()} == registered - {"aten::binary_cross_entropy"}


def test_an_unsafe_loss_is_refused():
    x = torch.full((2,), 0.5, device="cuda")
    with torch.autocast("cuda"), pytest.raises(RuntimeError, match="unsafe to autocast"):
        F.binary_cross_entropy(x, x)


def test_each_device_has_its_own_state():
    x, host = torch.ones(2, 2, device="cuda"), torch.ones(2, 2)
    with torch.autocast("cuda"):
        assert ((x @ x).dtype, (host @ host).dtype, torch.is_autocast_enabled("cpu")) == (f16, f32, False)
        with torch.autocast("cuda", enabled=False):
            assert (x @ x).dtype == f32
    with torch.autocast("cpu"):
        assert ((x @ x).dtype, (host @ host).dtype, torch.is_autocast_enabled("cuda")) == (f32, bf16, False)


def test_custom_function_casts_its_inputs():
    class Double(torch.autograd.Function):
        @staticmethod
        @torch.amp.custom_fwd(device_type="cuda", cast_inputs=f32)
        def forward(ctx, x):
            return x @ x

    with torch.autocast("cuda"):
        assert Double.apply(torch.ones(2, 2, dtype=f16, device="cuda")).dtype == f32


def test_a_scaled_step_updates_float32_weights():
    weight = torch.nn.Parameter(torch.ones(2, 2, device="cuda"))
    optimizer, scaler = torch.optim.SGD([weight], lr=0.25), torch.amp.GradScaler(init_scale=128)
    with torch.autocast("cuda"):
        loss = F.linear(torch.ones(1, 2, device="cuda"), weight).sum()
    scaler.scale(loss).backward()
    scaler.step(optimizer)
    scaler.update()
    assert (weight.grad.dtype, weight.tolist()) == (f32, [[0.75, 0.75]] * 2)
