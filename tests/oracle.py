"""Algorithm 1, one example and one token at a time.

It shares nothing with the product but `Decoder.start` and `Decoder.forward`.
"""

import itertools

import torch

BOS, PAD, EOS, UNK = 0, 1, 2, 3


def unpad(row):
    return [token for token in row.tolist() if token != PAD]


def each_image(images):
    features, mask, _ = images
    return [f if mask is None else f[mask[i]] for i, f in enumerate(features)]


def log_probs(decoder, image, caption):
    """For each token of the caption, the log-probabilities of what could stand there."""
    state, previous, rows = decoder.start(image[None], None), BOS, []
    for token in caption:
        logits, state = decoder(torch.tensor([[previous]]), state)
        rows.append(logits[0, 0].log_softmax(0))
        previous = token
    return rows


def ensemble_log_probs(decoders, image, caption, geometric=False):
    rows = zip(*(log_probs(decoder, image, caption) for decoder in decoders), strict=True)
    if geometric:
        return [torch.stack(row).mean(0).log_softmax(0) for row in rows]
    return [torch.stack(row).exp().mean(0).log() for row in rows]


def summed_cross_entropy(decoder, image, caption, smoothing=0.0):
    rows = zip(log_probs(decoder, image, caption), caption, strict=True)
    return sum(-(1 - smoothing) * row[token] - smoothing * row.mean() for row, token in rows)


def cross_entropy(decoder, images, captions, smoothing=0.0):
    pairs = zip(images, captions, strict=True)
    total = sum(summed_cross_entropy(decoder, *pair, smoothing) for pair in pairs)
    return total / sum(map(len, captions))


@torch.no_grad()
def beam_search(decoders, image, beam, max_len, geometric=False, lenpen=0.0):
    """(score, caption) of the best captions. It never stops early."""
    alive, done = [(0.0, [])], []
    for step in range(max_len + 1):
        candidates = []
        for score, prefix in alive:
            row = ensemble_log_probs(decoders, image, [*prefix, EOS], geometric)[-1]
            allowed = [EOS] * (step > 0) + list(range(UNK + 1, len(row))) * (step < max_len)
            candidates += [(score + float(row[token]), [*prefix, token]) for token in allowed]
        candidates.sort(reverse=True)
        done += [(s / len(c) ** lenpen, c) for s, c in candidates[:beam] if c[-1] == EOS]
        alive = [one for one in candidates if one[1][-1] != EOS][:beam]
    return sorted(done, reverse=True)[:beam]


@torch.no_grad()
def brute_force(decoders, image, vocabulary_size, max_len, lenpen=0.0):
    scored = []
    for length in range(1, max_len + 1):
        for words in itertools.product(range(UNK + 1, vocabulary_size), repeat=length):
            caption = [*words, EOS]
            rows = zip(ensemble_log_probs(decoders, image, caption), caption, strict=True)
            total = sum(float(row[token]) for row, token in rows)
            scored.append((total / len(caption) ** lenpen, caption))
    return sorted(scored, reverse=True)


def image_loss(student, peers, teachers, images, s, max_len, geometric):
    """Eq. 4 and 5, without the factor M."""
    total, tokens = 0, 0
    for image in images:
        found = beam_search(teachers, image, s.pseudo_beam, max_len, geometric)
        found = found[:1] if s.confidence == "best" else found
        scores = [
            {"sum": score, "mean": score / len(caption)}.get(s.confidence, 0.0)
            for score, caption in found
        ]
        gammas = torch.tensor(scores, dtype=torch.float64).softmax(0)
        for gamma, (_, caption) in zip(gammas, found, strict=True):
            if s.distillation in ("logits", "probabilities"):
                caption = caption[:-1]
            with torch.no_grad():
                targets = ensemble_log_probs(teachers, image, caption, geometric)
                others = [log_probs(peer, image, caption) for peer in peers]
            for t, ours in enumerate(log_probs(student, image, caption)):
                theirs = targets[t]
                if s.distillation == "logits":
                    loss = (((ours - ours.mean()) - (theirs - theirs.mean())) ** 2 / 2).mean()
                elif s.distillation == "probabilities":
                    loss = ((ours.exp() - theirs.exp()) ** 2).sum()
                elif s.distillation == "soft":
                    loss = (theirs.exp() * (theirs - ours)).sum()
                elif s.distillation == "mutual":
                    loss = sum((p[t].exp() * (p[t] - ours)).sum() for p in others) / len(others)
                else:
                    loss = -ours[caption[t]]
                total = total + gamma * len(found) * loss
                tokens += 1
    return total / tokens


def pseudo_features(teachers, starts, captions, s):
    """Eq. 6 and 7."""
    mean_length = sum(map(len, captions)) / len(captions)
    found = []
    for z, caption in zip(starts, captions, strict=True):
        for i in range(s.inner_steps):
            z = z.detach().requires_grad_()
            loss = summed_cross_entropy(teachers[i % len(teachers)], z, caption)
            if s.inner_loss == "mean":
                loss = loss / (250 * mean_length)
            (g,) = torch.autograd.grad(loss, z)
            if i == 0:
                v = g**2
            elif s.inner_optimizer == "adagrad":
                v = v + g**2
            else:
                v = 0.9 * v + 0.1 * g**2
            root = v.sqrt() + 1e-10 if s.inner_optimizer == "adagrad" else (v + 1e-8).sqrt()
            z = z - s.inner_lr * g / root
        found.append(z.detach())
    return found


def update_loss(students, teachers, batch, s, n, noise, ramp, max_len, geometric=False):
    """Eq. 1 and its terms. `n` is the student that was drawn; `noise` is N(0, I)."""
    size = len(students)
    images = each_image(batch.paired_images)
    paired = [images[owner] for owner in batch.owners], list(map(unpad, batch.paired_tokens))
    terms = {"pairs": sum(cross_entropy(one, *paired, s.label_smoothing) for one in students)}

    captions = list(map(unpad, batch.tokens))
    features = pseudo_features(teachers, s.pseudo_sigma * noise, captions, s)
    terms["images"] = terms["captions"] = 0
    for m in range(size):
        if s.deal == "one":
            factor, rows = size * (m == n), slice(None)
        else:
            factor, rows = 1, slice((m - n) % size, None, size)
        if factor:
            peers = students[:m] + students[m + 1 :]
            unpaired = each_image(batch.images)[rows]
            loss = image_loss(students[m], peers, teachers, unpaired, s, max_len, geometric)
            terms["images"] += factor * loss
            loss = cross_entropy(students[m], features[rows], captions[rows], s.label_smoothing)
            terms["captions"] += factor * loss
    unpaired = s.lambda_images * terms["images"] + s.lambda_captions * terms["captions"]
    return s.lambda_pairs * terms["pairs"] + ramp * unpaired, terms
