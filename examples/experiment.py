"""The SimLoss paper's experiment: one small network, trained with each matrix over several seeds.

By default it predicts the ages of abalone (Nash et al. 1994, from the UCI repository, as bundled
with scikit-lego) and sweeps r. `--data FILE.npz` takes your own arrays in their place:

    features     (N, F) numbers
    labels       (N,) class indices from 0; without embeddings, in their natural order
    embeddings   (C, D), optional: a vector per class. The sweep is then over lower_bound
    groups       (C,), beside embeddings: each class's superclass

Only the validation split decides when to stop, and which value is best.
"""

import argparse
import copy
from dataclasses import dataclass

import numpy as np
import torch
from scipy.stats import wilcoxon

import lossd
from lossd.nn import SimLoss

HIDDEN, BATCH, LEARNING_RATE, PATIENCE = 64, 256, 0.003, 20


@dataclass
class Study:
    parameter: str
    matrices: dict[float | None, np.ndarray]  # the first is the identity: cross-entropy
    yardstick: str  # the one similarity that every run is reported with
    metrics: list[str]
    watched: str  # the metric that stops training
    sign: int  # which makes it a cost


def abalone():
    from sklego.datasets import load_abalone

    table = load_abalone(as_frame=True)
    rings = table.pop("rings").to_numpy()  # the age in years, less 1.5
    sexes = table.pop("sex").to_numpy()[:, None] == np.array(["M", "F", "I"])
    return {"features": np.hstack([table.to_numpy(), sexes]), "labels": rings - 1}


def study_of(client, name, data, values):
    similarities = client.similarities
    if "embeddings" not in data:
        classes = int(data["labels"].max()) + 1
        refs = {r: similarities.ordinal(f"{name}-{r}", classes, r).ref for r in [0.0, *values]}
        matrices = {r: similarities.matrix(ref) for r, ref in refs.items()}
        return Study("r", matrices, refs[0.0], ["accuracy", "mae", "mse"], "mae", 1)
    if "groups" not in data:
        raise SystemExit("Beside embeddings, the file needs groups: a superclass for each class.")
    matrices = {None: np.eye(len(data["embeddings"]))}
    for bound in values:
        entry = similarities.from_embeddings(
            f"{name}-{bound}", data["embeddings"], lower_bound=bound
        )
        matrices[bound] = similarities.matrix(entry.ref)
    yardstick = similarities.from_groups(f"{name}-groups", data["groups"]).ref
    metrics = ["accuracy", "superclass_accuracy", "failed_superclass_accuracy"]
    return Study("lower_bound", matrices, yardstick, metrics, "accuracy", -1)


def split(data):
    """60% to train, 20% to validate and 20% to test, scaled by what training sees."""
    features, count = data["features"].astype(float), len(data["labels"])
    parts = np.split(np.random.default_rng(0).permutation(count), [count * 3 // 5, count * 4 // 5])
    spread = features[parts[0]].std(axis=0)
    scaled = (features - features[parts[0]].mean(axis=0)) / np.where(spread, spread, 1)
    return [
        (torch.tensor(scaled[p]).float(), torch.tensor(data["labels"][p]).long()) for p in parts
    ]


def train(client, study, matrix, training, validation, seed, epochs):
    """The network as it was at its best epoch, and its validation cost there."""
    torch.manual_seed(seed)
    features, labels = training
    network = torch.nn.Sequential(
        torch.nn.Linear(features.shape[1], HIDDEN),
        torch.nn.ReLU(),
        torch.nn.Linear(HIDDEN, len(matrix)),
    )
    criterion, optimiser = SimLoss(matrix), torch.optim.Adam(network.parameters(), LEARNING_RATE)
    best, least, best_epoch = network, np.inf, 0
    for epoch in range(epochs):
        for rows in torch.randperm(len(labels)).split(BATCH):
            optimiser.zero_grad()
            criterion(network(features[rows]), labels[rows]).backward()
            optimiser.step()
        report = client.evaluate(network(validation[0]), validation[1], similarity=study.yardstick)
        if (cost := study.sign * report.metrics[study.watched]) < least:
            best, least, best_epoch = copy.deepcopy(network), cost, epoch
        elif epoch - best_epoch >= PATIENCE:
            break
    return best, least


def experiment(client, name, data, values, seeds, epochs):
    study = study_of(client, name, data, values)
    training, validation, (features, labels) = split(data)
    costs, results = {}, {}
    for value, matrix in study.matrices.items():
        for seed in range(seeds):
            network, cost = train(client, study, matrix, training, validation, seed, epochs)
            tags = {"experiment": name, study.parameter: str(value), "seed": seed}
            run = client.runs.create(
                f"{name}-{value}-{seed}", similarity=study.yardstick, tags=tags
            )
            run.add(network(features), labels, ids=np.arange(len(labels)), batch_id="test")
            metrics = run.report().metrics
            results.setdefault(value, []).append([metrics[metric] for metric in study.metrics])
            costs.setdefault(value, []).append(cost)
    return study, costs, {value: np.array(rows, float) for value, rows in results.items()}


def p_values(baseline, others):
    """Wilcoxon's signed-rank test, paired by seed, with Holm's correction for trying several."""
    raw = np.array([wilcoxon(x, baseline).pvalue if (x != baseline).any() else 1 for x in others])
    order = raw.argsort()
    adjusted = np.maximum.accumulate(raw[order] * np.arange(len(raw), 0, -1))
    return np.minimum(adjusted, 1)[order.argsort()]


def print_table(study, costs, results):
    columns = [[("cross-entropy" if value is None else f"{value:g}") for value in results]]
    columns.append([f"{study.sign * np.mean(cost):.3f}" for cost in costs.values()])
    for by_value in np.array(list(results.values())).transpose(2, 0, 1):
        tests = [
            f" (p = {p:.2f}){' *' * int(p < 0.05)}" for p in p_values(by_value[0], by_value[1:])
        ]
        cells = zip(by_value, ["", *tests], strict=True)
        columns.append([f"{x.mean():.3f} ± {x.std(ddof=1):.3f}{test}" for x, test in cells])
    header = [study.parameter, f"validation {study.watched}", *study.metrics]
    for row in [header, ["---"] * len(header), *zip(*columns, strict=True)]:
        print("|", " | ".join(row), "|")
    chosen = columns[0][np.argmin([np.mean(cost) for cost in costs.values()])]
    print("\nOn the test split: mean ± standard deviation over seeds, and p against the first row.")
    print(f"The validation split chooses {study.parameter} = {chosen}.")


def main(arguments=None):
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--data", help="an .npz file of your own")
    parser.add_argument("--values", type=float, nargs="+", default=[k / 10 for k in range(10)])
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--epochs", type=int, default=500, help="the most to train for")
    parser.add_argument("--url", help="the server that keeps the runs; without it, none are kept")
    parser.add_argument("--name", default="experiment", help="starts the names of runs and entries")
    options = parser.parse_args(arguments)
    if options.seeds < 2:
        parser.error("a comparison over seeds takes two or more")
    if options.url:
        client = lossd.Client(options.url)
    else:
        from lossd_service import embedded

        client = embedded()
    data = dict(np.load(options.data)) if options.data else abalone()
    with client:
        found = experiment(
            client, options.name, data, options.values, options.seeds, options.epochs
        )
    print_table(*found)


if __name__ == "__main__":
    torch.set_num_threads(1)  # the network is too small to gain from more
    main()
