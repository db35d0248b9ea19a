"""Goes through the steps, and stops at the first that differs by more than rounding."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator

from .bounds import EPSILON, JUMP, WIDEST, kink_allowance
from .causes import Finding
from .compare import Compared, Comparison, Gap, Gaps, common_scale, few
from .dumps import CannotCompare
from .feeding import training_epochs
from .gradients import gradient_finding
from .samples import Batches, Noise, batches_in, epoch_findings, overlap


class Diagnosis:
    """After run(), its attributes say what was covered."""

    def __init__(self, comparison: Comparison, steps: int, augmented_alike: bool) -> None:
        self.comparison, self.bounds = comparison, comparison.bounds
        self.epochs, self.noise = epoch_findings(comparison), Noise(comparison)
        self.augmented_alike = augmented_alike
        kinks = Counter[int]()
        for number, elements in comparison.own.facts["kinks"]:
            kinks[number] += elements
        self.kink_bound, self.kinks_left = kink_allowance(max(kinks.values(), default=0), steps)
        self.step = self.whole_steps = self.value_steps = self.samples = 0
        self.kink_steps = self.skipped_steps = 0
        self.worst = self.drift = 0.0  # of the gradients: that passed, and of any kind
        self.off_by: tuple[str, float] | None = None
        self.batch_share: float | None = None
        self.has_drifted = self.inputs_agree = self.has_gradients = self.had_dropout = False
        self.even_passes = False  # whether the ranks began with equally many backward passes
        self.last: Gaps = {}
        self.moved: defaultdict[int, float] = defaultdict(float)  # since the runs went free

    def run(self) -> list[Finding]:
        for step in self.comparison.steps():
            self.step = step.number
            self.had_dropout |= bool(step.own.dropout)
            if findings := self.findings_in(step):
                return findings
            self.last = step.gradient
        return []

    def findings_in(self, step: Compared) -> list[Finding]:
        """In the order of cause and effect, so that the first is the one to fix."""
        batches = batches_in(self.comparison, step)
        bound = self.bounds.gradient
        if not step.own.whole:
            bound = max(bound, JUMP * self.drift)
            self.has_drifted |= bound > WIDEST and self.drift > self.bounds.gradient / 2
            bound = min(bound, max(WIDEST, self.bounds.gradient))
        if first := next(self.before_the_pass(step), None):
            return [first]
        if step.own.skipped:
            self.skipped_steps += 1
            return []
        is_off = self.gradients_differ(step, bound)
        found = self.in_the_data(step, batches, is_off)
        if not found and is_off:
            found = gradient_finding(self.comparison, step, batches, self.last, bound)
            self.doubt_if_random(found, batches)
        if findings := [*filter(None, [found, next(self.in_the_settings(step), None)])]:
            return findings
        self.whole_steps += step.own.whole
        self.value_steps += not self.has_drifted
        self.samples += batches[0].wanted.total() if batches else 0
        return [*filter(None, [self.in_the_weights(step, bound)])]

    def before_the_pass(self, step: Compared) -> Iterator[Finding]:
        comparison, entries = self.comparison, self.comparison.own.entries
        bound = min(self.bounds.gradient, 1e-2) if step.number == 1 else self.bounds.movement
        starts = {k: gap for k, gap in step.start.items() if not entries[k].is_buffer}
        if wrong := [key for key, gap in starts.items() if gap.error > bound]:
            if cut := [k for k in wrong if any(part.by_hand for part in comparison.pairs[k])]:
                raise CannotCompare(
                    f"the ranks hold slices of {comparison.names(cut)} that, joined in the ranks'"
                    " order, are not the one process's starting weights. Slice one seeded tensor,"
                    " or use a DTensor, which says where it lies."
                )
            if apart := [key for key in wrong if starts[key].spread > bound]:
                yield Finding(
                    "start",
                    f"The ranks start with different weights: {comparison.names(apart)}. Seed them"
                    " alike before the model is built, or broadcast rank 0's.",
                )
            yield Finding(
                "start",
                f"The starting weights differ from one process's: {comparison.names(wrong)}. Build"
                " or load the model in the same way, with the same seed, in both runs.",
            )
        skipping = [rank for rank, other in enumerate(step.ranks) if other.skipped]
        if 0 < len(skipping) < len(step.ranks):
            yield Finding(
                "out of step",
                f"The gradient scaler of rank {skipping[0]} skips this step, and another rank's does"
                " not. All ranks must agree on whether a gradient has overflowed.",
            )
        if bool(skipping) != step.own.skipped:
            if self.bounds.precision == "float16":
                raise CannotCompare(
                    f"at step {step.number}, float16 overflows in only one of the runs. Check in"
                    " float32, or give the gradient scaler a lower init_scale."
                )
            side = "on the ranks" if skipping else "in one process"
            yield Finding("not finite", f"The gradient scaler skips this step only {side}.")
        peers = self.peers()
        counts = {rank: step.ranks[rank].backwards for rank in peers}
        if step.number > 1 and self.even_passes and len(set(counts.values())) > 1:
            most = max(counts, key=counts.__getitem__)
            yield Finding(
                "out of step",
                f"Rank {most} falls out of step: it makes {counts[most]} backward passes for this"
                f" update, and another rank {min(counts.values())}. Does one rank skip a batch or a"
                " step by itself? All ranks must take such a decision together.",
            )
        if step.number == 1:
            self.even_passes = len(set(counts.values())) == 1
        rates = [set().union(*(rank.dropout for rank in step.ranks))]
        rates += [step.ranks[rank].dropout for rank in peers]
        if odd := [found for found in rates if found != step.own.dropout]:
            said = [few(f"{p:g}" for p in sorted(r)) or "none" for r in (odd[0], step.own.dropout)]
            yield Finding(
                "dropout",
                f"The dropout rate is {said[0]} on a rank, and {said[1]} in one process. Is the"
                " model left in eval() mode after validation, or built with another rate?",
            )

    def peers(self) -> list[int]:
        """The ranks that have every layer, unlike a pipeline's stages."""
        keys = self.comparison.keys
        live = self.comparison.own.live & self.comparison.matched_set
        return [rank for rank, held in enumerate(keys) if live <= set(held.values())]

    def gradients_differ(self, step: Compared, bound: float) -> bool:
        gaps = step.gradient
        if any(not math.isfinite(gap.size) for gap in gaps.values()):
            raise CannotCompare(
                f"the one process's gradients are not finite at step {step.number}."
            )
        self.has_gradients |= any(gap.size for gap in gaps.values())
        both = [*gaps.items(), *step.unclipped.items()]
        key, worst = max(((k, gap.error) for k, gap in both), key=lambda p: p[1], default=(0, 0.0))
        if self.has_drifted:  # the ranks must still agree with each other
            key, worst = max(
                ((k, g.spread) for k, g in gaps.items()), key=lambda p: p[1], default=(0, 0.0)
            )
            bound = self.bounds.gradient
        if worst <= bound:
            self.worst, self.drift = max(self.worst, worst * step.own.whole), max(self.drift, worst)
            return False
        if self.is_averaged_later(step, bound) or self.is_kink(step, worst, bound):
            return False
        self.off_by = self.comparison.name(key), worst
        return True

    def is_averaged_later(self, step: Compared, bound: float) -> bool:
        """Some optimizers average the gradients themselves. Then the ranks end the step alike."""
        if step.unclipped and step.own.clip != math.inf:
            return False
        return all(gap.error_of_mean <= bound for gap in step.gradient.values()) and all(
            gap.spread <= bound for key, gap in step.weights.items() if key in step.gradient
        )

    def is_kink(self, step: Compared, worst: float, bound: float) -> bool:
        """That leaves the layers after it alone, and all ranks agree on it."""
        gaps = step.unclipped or step.gradient
        wrong = [gap for gap in gaps.values() if gap.error > bound]
        if not wrong or worst > self.kink_bound or (self.kinks_left <= 0 and step.own.whole):
            return False
        if any(gap.spread > bound for gap in wrong) or common_scale(wrong, bound):
            return False
        if not any(gap.error <= bound and gap.size >= gap.yardstick for gap in gaps.values()):
            return False
        self.kinks_left, self.kink_steps = self.kinks_left - 1, self.kink_steps + 1
        self.drift = max(self.drift, worst)
        return True

    def in_the_data(self, step: Compared, batches: list[Batches], is_off: bool) -> Finding | None:
        odd = next((b for b in batches if not b.agree and b.are_comparable), None)
        found = odd and odd.finding()
        if step.number == 1 and batches and not odd and batches[0].agree:
            first, self.inputs_agree = batches[0], True
            self.batch_share = max(s.total() for s in first.shares) / first.wanted.total()
        # Equal gradients show that the inputs differ only by rounding, unless the bound is wide.
        is_blind = self.bounds.gradient > 1e-3 or self.has_drifted or not step.own.whole
        counts = is_off or (is_blind and self.inputs_agree)
        if found and counts and found.cause != "data":
            return self.epochs.get(step.number, found) if found.cause == "overlap" else found
        if step.number in self.epochs:
            return self.epochs[step.number]
        if step.number == 1 and (first_found := next(self.in_the_first_step(step, batches), None)):
            return first_found
        if found and counts and step.number == 1:
            return self.in_the_whole_run(found, batches)
        if found and counts:
            self.doubt_if_random(found, batches)
            return found
        return None

    def in_the_first_step(self, step: Compared, batches: list[Batches]) -> Iterator[Finding]:
        is_whole_batch = bool(batches) and all(
            b.agree and len(b.shares) < len(b.ranks) for b in batches
        )
        if is_whole_batch and (twins := self.twins(step, batches[0])):
            yield Finding(
                "same samples",
                f"Ranks {twins[0]} and {twins[1]} read the same data and compute the same layers, so"
                " they share no work, although the weights agree. Give each rank its own part of the"
                " batch, as a DistributedSampler does.",
            )
        yield from self.noise.findings()
        if self.augmented_alike and not is_whole_batch:
            yield Finding(
                "same noise",
                "The data set augments its samples at random, and all ranks draw the same numbers for"
                " it. Seed again with the rank, once the model is built.",
            )

    def twins(self, step: Compared, batches: Batches) -> tuple[int, int] | None:
        """Two ranks that do the same work."""
        comparison, seen = self.comparison, dict[object, int]()
        work = sum(count for count, _ in step.own.outputs.values()) / batches.wanted.total()
        for rank, share in batches.by_rank.items():
            entries = comparison.ranks[rank].entries
            if sum(count for count, _ in step.ranks[rank].outputs.values()) < work * share.total():
                continue  # it takes its part inside the model
            layers = frozenset(
                (key, entries[part.key].slice_number, part.by_hand and part.place)
                for key, parts in comparison.pairs.items()
                for part in parts
                if part.rank == rank and key in comparison.own.live
            )
            if (other := seen.setdefault((layers, frozenset(share.items())), rank)) != rank:
                return other, rank
        return None

    def doubt_if_random(self, found: Finding, batches: list[Batches]) -> None:
        """Chance that could not be taken out would give the same evidence."""
        if found.cause not in ("data", "forward", "loss", "tensor", "unknown", "weighting"):
            return
        comparison = self.comparison
        places = [place for p in (comparison.own, *comparison.ranks) for place in p.facts["random"]]
        places += self.noise.not_handed_over()
        if (
            not all(b.agree and b.are_in_turn for b in batches)
            and not comparison.own.facts["epoch"]
        ):
            places += self.noise.own_to_each_rank
        if any(at <= self.step for rank in comparison.ranks for at in rank.facts["out of draws"]):
            places += self.noise.own_to_each_rank
        if places:
            raise CannotCompare(
                f"the runs differ at step {self.step}, but they draw random numbers that could not be"
                f" made the same, in {few(dict.fromkeys(places))}. Turn that off for the check."
            )

    def in_the_whole_run(self, found: Finding, batches: list[Batches]) -> Finding:
        """The first step's samples differ. Another order is no fault, but cannot always be fed."""
        comparison, wanted, read = self.comparison, Counter[int](), Counter[int]()
        for step in comparison.steps():
            for later in batches_in(comparison, step)[:1]:
                if wanted & later.wanted and max(wanted.values()) == 1:  # the second epoch begins
                    if (repeats := read.total() - len(read)) > max(3, read.total() / 10):
                        return overlap(repeats, read.total())
                wanted.update(later.wanted)
                read.update(later.read)
        self.doubt_if_random(found, batches)
        is_fed = any(
            training_epochs(comparison.own).keys() & training_epochs(rank)
            for rank in comparison.ranks
        )
        if not is_fed and (read.keys() == wanted.keys() or not comparison.own.ended):
            raise CannotCompare(
                "the ranks read other samples than the one process at step 1, and their order could"
                " not be handed over, as that of a DataLoader over an indexed data set can. Give both"
                " runs the same global batches, for instance by not shuffling."
            )
        return found

    def in_the_settings(self, step: Compared) -> Iterator[Finding]:
        comparison = self.comparison
        for key in comparison.matched:
            own = step.own.settings.get(key)
            for part in comparison.pairs[key]:
                theirs = step.ranks[part.rank].settings.get(part.key)
                if not own or not theirs or own == theirs:
                    continue
                for name in sorted(own.keys() & theirs.keys(), key=lambda name: name != "lr"):
                    pairs = zip(own[name], theirs[name], strict=False)
                    if all(math.isclose(a, b, rel_tol=1e-6) for a, b in pairs):
                        continue
                    found, wanted = (", ".join(f"{v:.6g}" for v in s[name]) for s in (theirs, own))
                    said = f"is {found} on rank {part.rank}, and {wanted} in one process"
                    if name != "lr":
                        yield Finding(
                            "setting", f"The optimizer's {name} for {comparison.name(key)} {said}."
                        )
                    elif step.number == 1:
                        yield Finding(
                            "rate",
                            f"The learning rate {said}. Is it scaled by the ranks, although the global batch is the same?",
                        )
                    else:
                        yield Finding(
                            "rate",
                            f"The learning rate {said}. The scheduler is stepped, or driven, in another way.",
                        )

    def excess(self, step: Compared, key: int, gap: Gap, bound: float) -> float:
        """How many times its allowance a weight is off."""
        entry = self.comparison.own.entries[key]
        if not gap.apart:
            return 0
        rounding = 4 * EPSILON.get(entry.dtype, 0) * gap.size if math.isfinite(gap.size) else 0
        if entry.is_buffer and entry.dtype in EPSILON:
            rounding += EPSILON[entry.dtype] * math.sqrt(entry.place.size)
        if step.own.whole:
            is_exact = (step.own.guided and key in step.own.gradient) or entry.is_buffer
            share = min(self.bounds.movement, 10 * bound) if is_exact else self.bounds.movement
            share = max(
                share, self.kink_bound * (key not in step.own.gradient and not entry.is_buffer)
            )
            return gap.apart / max(share * gap.yardstick + rounding, 1e-300)
        # Free steps: Adam turns the rounding in a gradient that should be zero into full steps.
        gradient = step.gradient.get(key)
        if gradient and gradient.size < gradient.yardstick / 100:
            return 0
        self.moved[key] += gap.yardstick
        share = min(0.5, max(self.bounds.movement, bound) * (1 if entry.is_buffer else 10))
        return gap.apart / max(share * self.moved[key] + 25 * rounding, 1e-300)

    def in_the_weights(self, step: Compared, bound: float) -> Finding | None:
        comparison, gaps = self.comparison, step.weights
        entries = comparison.own.entries
        wrong = [
            k
            for k, gap in gaps.items()
            if not self.has_drifted and self.excess(step, k, gap, bound) > 1
        ]
        if not step.own.whole:  # copies on the ranks have no rounding between them to excuse
            wrong += [
                k
                for k, gap in gaps.items()
                if k not in wrong
                and len(gap.found) > 1
                and gap.spread > max(self.bounds.movement, 0)
                and gap.spread * gap.yardstick > 1e-5 * gap.size
            ]
        if not wrong:
            return None
        apart = [key for key in wrong if gaps[key].spread > gaps[key].error / 100]
        weights = [key for key in wrong if not entries[key].is_buffer]
        names = comparison.names(weights or wrong)
        if not weights:
            if apart:
                return Finding(
                    "buffer",
                    f"The buffer {names} drifts apart between the ranks: each fills or updates it by"
                    " itself. Reduce what it is computed from over the ranks.",
                )
            return Finding(
                "buffer", f"The buffer {names} is the same on all ranks, but not as in one process."
            )
        if not any(key in step.own.settings for key in weights):
            how = "differently on each rank" if apart else "otherwise than in one process"
            return Finding(
                "update",
                f"{names} is changed outside the optimizer, as a moving average is, and {how}.",
            )
        how = ", and not alike on all ranks" * bool(apart)
        return Finding(
            "update",
            f"The gradients and the optimizer's settings agree, but {names} moved otherwise{how}."
            " The optimizer's kind or state differs, or something else changes the weights.",
        )
