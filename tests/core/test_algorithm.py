import pytest
import torch

from fairseq_fsic.criterions import losses
from fairseq_fsic.criterions.inner_loop import InversionSettings, refine
from fairseq_fsic.criterions.term import TermSettings, draw_student, ramp
from fairseq_fsic.models.batches import Images, pack
from tests import oracle, tiny

SEED, UPDATE = 5, 3
READINGS = [
    {"inner_optimizer": "adagrad", "inner_loss": "sum"},
    {"confidence": "uniform"},
    {"confidence": "mean", "distillation": "soft"},
    {"confidence": "best", "distillation": "hard"},
    {"distillation": "mutual"},
    {"distillation": "probabilities"},
    {"deal": "blocks", "label_smoothing": 0.1},
    {"inner_steps": 0},
    {"lambda_pairs": 0.3, "lambda_images": 0.7, "lambda_captions": 0.2},
    {"pseudo_regions": 2},
]


def objective(**changes):
    defaults = {"pseudo_beam": 3, "inner_steps": 4, "lambda_ramp_updates": 8}
    return tiny.objective(SEED, **defaults | changes)


def gradients(loss, model):
    learned = [p for p in model.students.parameters() if p.requires_grad]
    found = torch.autograd.grad(loss, learned, materialize_grads=True)
    return torch.cat([gradient.flatten() for gradient in found])


def assert_equals_oracle(model, ours, atol=1e-6):
    batch, s = tiny.batch(), ours.terms[0].settings
    torch.manual_seed(1)
    loss, terms = ours.forward(model, batch, UPDATE)
    torch.manual_seed(1)
    noise = torch.randn(4, s.pseudo_regions or tiny.REGIONS, tiny.FEATURES, dtype=torch.float64)
    wanted, wanted_terms = oracle.update_loss(
        *(list(model.students), list(model.teachers), batch, s),
        *(draw_student(SEED, UPDATE, 3), noise, (UPDATE + 1) / 8, 4),
        geometric=model.settings.ensemble_mean == "logits",
    )
    torch.testing.assert_close(terms, wanted_terms, rtol=1e-6, atol=1e-7)
    torch.testing.assert_close(loss, wanted, rtol=1e-6, atol=1e-7)
    torch.testing.assert_close(
        gradients(loss, model), gradients(wanted, model), rtol=1e-5, atol=atol
    )


@pytest.mark.parametrize("arch", tiny.ARCHS)
def test_losses_and_gradients_equal_algorithm_1(arch, monkeypatch):
    monkeypatch.setitem(losses.CHUNK_LOGITS, "cpu", 5 * tiny.VOCABULARY)
    in_float32 = arch == "fsic_fairseq_transformer"  # its attention's softmax, whatever the model
    assert_equals_oracle(tiny.model(arch), objective(), 2e-5 if in_float32 else 1e-6)


@pytest.mark.parametrize("changes", READINGS, ids=str)
def test_each_reading_and_comparison_method_equals_the_oracle(changes):
    assert_equals_oracle(tiny.model("fsic_att2in2"), objective(**changes))


def test_the_other_ensemble_and_cell_equal_the_oracle():
    assert_equals_oracle(tiny.model(ensemble_mean="logits", cell="tanh"), objective())


@pytest.mark.parametrize("term", ["images", "retrieved", "captions"])
def test_an_unpaired_term_reaches_one_student_and_no_teacher(term):
    model, ours, reached = tiny.model(dtype=torch.float32), objective(lambda_retrieved=1), set()
    model.fit(tiny.fitted())
    for update in range(8):
        model.zero_grad()
        ours.forward(model, tiny.batch(torch.float32), update)[1][term].backward()
        taught = [m for m, s in enumerate(model.students) if s.output.weight.grad is not None]
        assert taught == [draw_student(SEED, update, 3)]
        assert all(p.grad is None and not p.requires_grad for p in model.teachers.parameters())
        reached |= set(taught)
    assert reached == {0, 1, 2}


def test_the_warm_up_trains_every_student_on_captions_with_zero_features():
    model, batch, ours = tiny.model(), tiny.batch(), objective(caption_warmup_updates=2)
    loss, terms = ours.forward(model, batch, 1)
    blank = torch.zeros(4, 1, tiny.FEATURES, dtype=torch.float64)
    captions = list(map(oracle.unpad, batch.tokens))
    wanted = sum(oracle.cross_entropy(student, blank, captions) for student in model.students)
    torch.testing.assert_close(loss, wanted)
    assert list(terms) == ["warmup"]
    assert list(ours.forward(model, batch, 2)[1]) == ["pairs", "images", "captions"]
    assert list(ours.forward(model, batch._replace(tokens=None), 0)[1]) == ["pairs", "images"]


def test_the_lambdas_rise_in_a_line_or_in_stairs():
    line, stairs = (TermSettings(lambda_ramp_updates=8, lambda_ramp_steps=n) for n in (0, 2))
    assert [ramp(line, i) for i in (0, 3, 7, 20)] == [1 / 8, 1 / 2, 1, 1]
    assert [ramp(stairs, i) for i in (0, 3, 4, 20)] == [0.5, 0.5, 1, 1]
    assert ramp(TermSettings(lambda_ramp_updates=0), 0) == 1


class Adapted(torch.nn.Linear):
    """An output layer that is more than its `weight`: LoRA, and capped logits."""

    def __init__(self, width, size):
        super().__init__(width, size)
        self.down, self.up = torch.nn.Linear(width, 2), torch.nn.Linear(2, size)
        self.weight.requires_grad_(False)

    def forward(self, rows):
        return 2 * (super().forward(rows) + self.up(self.down(rows))).tanh()


def test_the_losses_and_the_inner_loop_go_through_the_real_head(monkeypatch):
    monkeypatch.setitem(losses.CHUNK_LOGITS, "cpu", 5 * tiny.VOCABULARY)
    model = tiny.model()
    for member in (*model.students, *model.teachers):
        member.output = Adapted(8, tiny.VOCABULARY).double()
    assert_equals_oracle(model, objective())


def test_the_inner_step_does_not_depend_on_the_batch_size():
    model, tokens, settings = tiny.model(), tiny.captions(4), InversionSettings(inner_steps=3)
    z = tiny.images(4).features
    once = refine(model.teachers, Images(z), pack(tokens), settings).features
    twice = refine(model.teachers, Images(z.repeat(2, 1, 1)), pack(tokens.repeat(2, 1)), settings)
    torch.testing.assert_close(twice.features[:4], once)


@pytest.mark.parametrize("arch", tiny.SHIPPED)
def test_the_inner_loop_moves_every_region_and_lowers_the_loss(arch):
    model, tokens = tiny.model(arch, ensemble_size=1), tiny.captions(4)
    start, captions = Images(tiny.images(4).features), list(map(oracle.unpad, tokens))
    end = refine(model.teachers, start, pack(tokens), InversionSettings(20, inner_lr=0.05))
    before, after = (oracle.cross_entropy(*model.teachers, z, captions) for z, *_ in (start, end))
    assert after < before
    assert (end.features != start.features).any(2).all()


@pytest.mark.parametrize(("dropout", "same"), [("on", False), ("off", True)])
def test_teachers_use_dropout_in_the_inner_loop_only(dropout, same):
    model = tiny.model(dropout=0.5).train()
    arguments = model.teachers, tiny.images(4), pack(tiny.captions(4))
    runs = [refine(*arguments, InversionSettings(2, inner_dropout=dropout))[0] for _ in range(2)]
    assert torch.equal(*runs) == same
    assert not any(module.training for module in model.teachers.modules())


def test_pseudo_features_can_live_after_the_projection():
    model = tiny.model()
    objective(pseudo_space="projected").forward(model, tiny.batch(), 0)[1]["captions"].backward()
    student = model.students[draw_student(SEED, 0, 3)]
    assert student.from_input.weight.grad.any()
    assert student.projection.weight.grad is None


@pytest.mark.parametrize("arch", tiny.SHIPPED)
def test_the_output_layer_sees_no_padding(arch):
    tokens, student = tiny.captions(6), tiny.model(arch).student(0)
    assert student.read(tiny.images(6), pack(tokens)).shape == (tokens.ne(oracle.PAD).sum(), 8)


def test_teachers_start_as_copies_and_follow_equation_3():
    students = list(tiny.model().students)
    model = type(tiny.model())(students, tiny.ModelSettings(teacher_alpha=0.9), tiny.FEATURES)
    flat = torch.nn.utils.parameters_to_vector
    first = flat(model.students.parameters()).detach().clone()
    assert torch.equal(flat(model.teachers.parameters()), first)
    torch.nn.utils.vector_to_parameters(first + 1, model.students.parameters())
    model.update_teachers()
    torch.testing.assert_close(flat(model.teachers.parameters()), 0.9 * first + 0.1 * (first + 1))


def test_teachers_stay_in_full_precision():
    model = tiny.model(dtype=torch.float32)
    before = next(model.teachers.parameters()).clone()
    model.half()
    assert next(model.students.parameters()).dtype == torch.float16
    assert torch.equal(next(model.teachers.parameters()), before)


def test_the_methods_own_quantities_are_logged():
    model, batch = tiny.model(), tiny.batch()
    objective = tiny.objective(inner_steps=30, inner_lr=0.05, pseudo_beam=3)
    objective.forward(model, batch, 0)
    logged, teachers = objective.logged, list(model.teachers)
    tops, entropies, lengths, shortest = [], [], [], []
    for image in oracle.each_image(batch.images):
        sums, captions = zip(*oracle.beam_search(teachers, image, 3, 4), strict=True)
        gamma = torch.tensor(sums).softmax(0)
        tops.append(gamma.max()), entropies.append(-(gamma * gamma.log()).sum())
        lengths += [len(caption) - 1 for caption in captions]
        shortest.append(len(captions[gamma.argmax()]) == min(map(len, captions)))
    wanted = {"cr_top_weight": tops, "cr_entropy": entropies, "pseudo_length": lengths}
    for name, values in (wanted | {"cr_top_is_shortest": shortest}).items():
        assert float(logged[name]) == pytest.approx(float(sum(values)) / len(values), abs=1e-5)
    assert logged["inner_loss_after"] < logged["inner_loss_before"]
    assert 0 < logged["teacher_agreement"] < 1
    objective.forward(model, batch, 1)
    assert "cr_entropy" in objective.logged and "inner_loss_after" not in objective.logged
