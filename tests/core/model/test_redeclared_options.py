import fslkit
from toy_plugin import BlockMeans


class Truncated(BlockMeans):
    output: int = fslkit.option(8, "The number of features.")

    def forward(self, images):
        return super().forward(images)[:, : self.output]


def test_backbone_may_have_an_unrelated_option_called_output(tiny):
    runs = [fslkit.run(tiny, {"backbone": Truncated(output=size, frozen=True), "loss": "none"}) for size in (2, 40)]
    with fslkit.using(Truncated):
        assert [each.load_model().feature_size for each in runs] == [2, 40]
    assert runs[0].results[0].accuracy < runs[1].results[0].accuracy
