"""torch tensors in checkpoints and on parameter servers."""

import safetensors.torch
import torch
from ps_jobs import ps_job

import zcoll


def network(seed):
    torch.manual_seed(seed)
    return torch.nn.Sequential(torch.nn.Linear(4, 3), torch.nn.BatchNorm1d(3))


def test_a_state_dict_is_saved_and_resumed_in_place(tmp_path):
    saved, resumed = network(1).bfloat16(), network(2).bfloat16()
    saved(torch.randn(5, 4).bfloat16())
    zcoll.checkpoint.save(None, tmp_path, saved.state_dict(), step=1)
    zcoll.checkpoint.resume(None, tmp_path, resumed.state_dict())
    stored = zcoll.checkpoint.newest(tmp_path)
    for state in (
        resumed.state_dict(),
        {name: stored.read_tensor(name) for name in stored},
        safetensors.torch.load_file(next(tmp_path.glob("*/shard*"))),
    ):
        torch.testing.assert_close(state, saved.state_dict(), rtol=0, atol=0)


def test_the_servers_adam_is_torchs():
    local, remote, batch = (
        network(1).double(),
        network(1).double(),
        torch.eye(4).double(),
    )
    optimizer = torch.optim.Adam(local.parameters(), 0.1, weight_decay=0.5)
    parameters = dict(remote.named_parameters())
    with ps_job() as ((trainer,), _):
        for name, values in parameters.items():
            trainer.create(name, values, optimizer=zcoll.ps.Adam(0.1, weight_decay=0.5))
        trainer.create("zeros", shape=[2], dtype=torch.bfloat16)
        assert trainer.wait_for("zeros").dtype == "bfloat16"
        for _ in range(5):
            for model in local, remote:
                model.zero_grad()
                model(batch).exp().sum().backward()
            optimizer.step()
            gradients = {name: values.grad for name, values in parameters.items()}
            trainer.push_pull(gradients, parameters)
    torch.testing.assert_close(remote.state_dict(), local.state_dict())
