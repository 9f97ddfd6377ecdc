"""The recurrent decoders' first two steps, against their papers' equations."""

import torch

from tests import oracle, tiny

CAPTION = [5, 6]


def lstm(gates, cell):
    i, f, o, *g = gates.split(8)
    cell = f.sigmoid() * cell + i.sigmoid() * (torch.max(*g) if len(g) == 2 else g[0].tanh())
    return o.sigmoid() * cell.tanh(), cell


def attend(layer, regions, hidden):
    scores = [layer.score((layer.key(v) + layer.query(hidden)).tanh()) for v in regions]
    return sum(a * v for a, v in zip(torch.cat(scores).softmax(0), regions, strict=True))


def nic(d, regions, words):
    h = c = torch.zeros(8, dtype=torch.float64)
    for t, x in enumerate([regions.mean(0), *words]):
        h, c = lstm(d.from_input(x) + d.from_hidden(h), c)
        if t:
            yield h


def att2in2(d, regions, words):
    h = c = torch.zeros(8, dtype=torch.float64)
    for x in words:
        gates = d.from_input(x) + d.from_hidden(h)
        gates[24:] += d.from_image(attend(d.attention, regions, h))
        h, c = lstm(gates, c)
        yield h


def updown(d, regions, words):
    h1 = c1 = h2 = c2 = torch.zeros(8, dtype=torch.float64)
    for x in words:
        gates = d.from_hidden(torch.cat([h2, h1])) + d.from_image(regions.mean(0)) + d.from_input(x)
        h1, c1 = lstm(gates, c1)
        h2, c2 = lstm(d.language(torch.cat([attend(d.attention, regions, h1), h1, h2])), c2)
        yield h2


@torch.no_grad()
def test_recurrent_decoders_follow_their_equations():
    for equations in (nic, att2in2, updown):
        decoder, image = tiny.model(f"fsic_{equations.__name__}").student(0), tiny.images(1)[0][0]
        words = decoder.embedding(torch.tensor([oracle.BOS, CAPTION[0]]))
        hidden = equations(decoder, decoder.projection(image), words)
        wanted = [decoder.output(h).log_softmax(0) for h in hidden]
        torch.testing.assert_close(oracle.log_probs(decoder, image, CAPTION), wanted)


@torch.no_grad()
def test_nic_with_a_shortcut_and_tied_embeddings():
    decoder = tiny.model(image_shortcut="on", embeddings="tied").student(0)
    image = tiny.images(1)[0][0]
    words = 10 * decoder.output.weight[[oracle.BOS, CAPTION[0]]]
    regions, shortcut = decoder.projection(image).split(8, 1)
    hidden = nic(decoder, regions, words)
    wanted = [decoder.output(h + shortcut.mean(0)).log_softmax(0) for h in hidden]
    torch.testing.assert_close(oracle.log_probs(decoder, image, CAPTION), wanted)
