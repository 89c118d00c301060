"""Real checkpoints, where the Hugging Face cache has them."""

import os
from pathlib import Path

import pytest

pytestmark = pytest.mark.models

HOME = Path(os.environ.get("HF_HOME", "~/.cache/huggingface")).expanduser()
CACHE = Path(os.environ.get("HF_HUB_CACHE", HOME / "hub"))


def checkpoint(model):
    found = CACHE.glob(f"models--{model.replace('/', '--')}/snapshots/*/model.safetensors")
    return next(found, None) or pytest.skip(f"{model} has not been downloaded")


@pytest.mark.parametrize("framework", ["numpy", "torch"])
@pytest.mark.parametrize(
    "model", ["openai-community/gpt2", "google/flan-t5-base", "facebook/bart-large-cnn"]
)
def test_a_real_checkpoint_equals_safetensors_result(model, framework):
    ours, theirs = (pytest.importorskip(f"{it}.{framework}") for it in ("gpu_lease", "safetensors"))
    path = checkpoint(model)
    found, reference = ours.load_file(path.parent), theirs.safe_open(path, framework)
    assert list(found) == reference.offset_keys()
    for name, tensor in found.items():
        expected = reference.get_tensor(name)
        assert (tensor.dtype, tensor.shape) == (expected.dtype, expected.shape), name
        assert tensor.__array__().tobytes() == expected.__array__().tobytes(), name


def test_gpt2_gives_the_same_logits(torch):
    from gpu_lease.torch import load_file

    transformers = pytest.importorskip("transformers")
    folder = checkpoint("openai-community/gpt2").parent
    reference = transformers.GPT2LMHeadModel.from_pretrained(folder).eval()
    with torch.device("meta"):
        model = transformers.GPT2LMHeadModel(reference.config).eval()
    assert not model.transformer.load_state_dict(load_file(folder), False, assign=True).missing_keys
    model.lm_head.weight = model.transformer.wte.weight
    tokens = torch.tensor([[464, 2068, 7586, 21831, 18045]])
    with torch.no_grad():
        # The two sets of weights are aligned differently, which may change the order of sums.
        torch.testing.assert_close(model(tokens).logits, reference(tokens).logits)
