"""Models that use what is new in Python 3.14, or rely on what it changed."""

import pytest
import yaml


def test_annotations_may_name_what_only_a_type_checker_imports(project):
    project.source(
        """
        from typing import TYPE_CHECKING

        if TYPE_CHECKING:
            from torch import LongTensor, Tensor

        class Net(nn.Module):
            def forward(self, x: Tensor, rows: LongTensor) -> Tensor:
                return x * rows

        def draw(n: Tensor) -> dict[str, Tensor]:
            return {"x": torch.randn(n, 3), "rows": torch.ones(3, dtype=torch.int64)}
        """
    )
    inputs = {"x": {"shape": ["n", 3]}, "rows": {"shape": [3], "dtype": "int64", "range": [0, 4]}}
    project.configure(inputs=inputs, samples="model.py:draw").passes()
    assert project.cli("init", "model.py:Net", "--input", "x=2,3", "--input", "rows=3", "--name", "new").returncode == 0
    assert yaml.safe_load((project.folder / "new.yaml").read_text())["inputs"]["rows"]["dtype"] == "int64"


def test_a_strict_map_keeps_sizes_symbolic(project):
    project.forward("return x.new_ones(list(map(max, x.shape, (2, 4), strict=True))) * x.sum()").passes()


@pytest.mark.parametrize("choice", ["", "multiprocessing.set_start_method('fork')"], ids=["default", "chosen"])
def test_the_models_own_data_loader_forks(project, choice):
    project.source(
        f"""
        import multiprocessing
        {choice}

        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                loader = torch.utils.data.DataLoader([1.0, 2.0], 2, num_workers=1, collate_fn=lambda each: sum(each))
                (self.scale,) = loader

            def forward(self, x):
                return x * self.scale
        """
    ).passes()
