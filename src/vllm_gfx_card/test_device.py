import torch


def test_torch_and_vllm_both_see_the_card(card):
    from vllm.platforms import rocm

    seen = torch.cuda.get_device_properties(0).gcnArchName, rocm._GCN_ARCH
    assert [name.split(":")[0] for name in seen] == [card.name, card.name]
