"""How many trials the default sampler needs, beside five peers at their default settings.

**OCO tasks.** The mark is the best peer's median loss after 60 trials. A task's figure is the
trial at which our median loss reaches it, counted as 120 if it never does in 60. The peers start
either on their own or from our defaults. With looks, a study opens with 16 looks at a quarter of
the data, each counted by the rounds that it plays, warm-up included: 0.25 to 0.375 of a trial.
On data this short a look saves less time than that, as a rollout's fixed costs dominate.

**Other tasks.** Each searcher is ranked on each task by its median true loss, and 1 is best. We
are clearly behind Optuna's GP where a one-sided Mann-Whitney test over the seeds gives p < 0.05.
Under noise each is scored by the true loss of what it recommends: our model's pick, a peer's
lowest draw. We start at the centre of a space, which on bowls beats a random start. OCO study
files tell our sampler that there is no noise; the peers are told nothing.

Intervals are 95%, by resampling seeds. Every searcher has ten seeds, but on the OCO tasks we have
40, since one median's crossing of a mark is noisy. The sampler is not tuned on these seeds, nor on
the tasks "set aside". It is tuned on the others and on generated tasks, which share algorithms and
predictors with those set aside. `data-centre` and `chc-autoregression` also share their daily shape
and random shocks with `afhc-holt-winters`, under other noise filters and costs.

The OCO means move by about a tenth with the seeds.

Our searches are run each time, which takes a few minutes. The peers' curves are kept in
`benchmarks/trials/recorded/`, and are run again if their task, version or first setting changes.
Empty that folder after a change to `peers.py`; all of them take about two hours, mostly BoTorch's.
"""

from collections.abc import Iterable

from benchmarks.harness import Figure


def run() -> Iterable[Figure]:
    from benchmarks.trials.figures import general_figures, oco_figures

    yield from oco_figures()
    yield from general_figures()
