"""cwdnn_Train."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from cw_dnn.cli.options import Parser, run, typed
from cw_dnn.data.errors import InputError
from cw_dnn.io.atomic import require_outputs, require_writable


def parse_range(text: str) -> tuple[float, float]:
    from cw_dnn.io.lal import parse  # only here, so that training can run without LALSuite

    return parse.parse_range(text)


def build_parser() -> Parser:
    parser = Parser("cwdnn_Train", "Train a network from a recipe. If it is interrupted, the same command resumes.")
    add = parser.add_argument
    add("--recipe", required=True, metavar="NAME|FILE", help="a shipped recipe, such as tracknet, or a TOML file")
    add("-o", "--output-file", required=True, type=Path, metavar="FILE", help="the weights file to write")
    add("--set", action="append", default=[], metavar="KEY=VALUE", help="override the recipe: training.rounds=5")
    add("--model", type=Path, metavar="FILE", help="start from these weights")
    add("--states-file", type=Path, metavar="FILE", help="detector states: read if it exists, else written")
    add("--noise-sfts", metavar="PATTERN", help="fine-tune the cascade or tracknet on the noise in these SFTs")
    add("-f", "--freq", type=typed(parse_range), metavar="RANGE", help="with --noise-sfts: the bands to use, in Hz")
    parser.add_compute_options()
    return parser


def _require_outputs(options: argparse.Namespace) -> None:
    from cw_dnn.io.weights import find_weights  # torch takes seconds to import
    from cw_dnn.training.recipe import find_recipe
    from cw_dnn.training.train import checkpoint_path

    require_writable(options.output_file, "--output-file")  # a folder such as '.' has no checkpoint's name
    checkpoint = checkpoint_path(options.output_file)
    outputs = {"--output-file": options.output_file, "the checkpoint beside --output-file": checkpoint}
    inputs = [find_recipe(options.recipe), *options.option_files]
    if options.model:
        inputs.append(find_weights(options.model))
    if options.states_file and options.states_file.exists():
        inputs.append(options.states_file)
    else:
        outputs["--states-file"] = options.states_file
    if options.noise_sfts:
        from cw_dnn.cli.inputs import pattern_files  # only here, so that training can run without LALSuite

        inputs += pattern_files(options.noise_sfts)
    require_outputs(outputs, inputs)


def _job(options: argparse.Namespace) -> None:
    from cw_dnn.compute.threads import find_device, thread_count  # torch takes seconds to import
    from cw_dnn.training.epochs import detector_epochs
    from cw_dnn.training.recipe import find_recipe, read_recipe
    from cw_dnn.training.train import train

    recipe = read_recipe(find_recipe(options.recipe), tuple(options.set))
    _require_outputs(options)
    device = find_device(options.device)
    threads = thread_count(options.threads)
    noise = None
    if options.noise_sfts or options.freq:
        if not (options.noise_sfts and options.freq and recipe.task.takes_recorded_noise):
            raise InputError("--noise-sfts and --freq go together, with a recipe for the cascade or tracknet.")
        from cw_dnn.search.recorded import record_noise

        noise = record_noise(options.noise_sfts, options.freq)
    epochs = [noise.states] if noise else detector_epochs(recipe, options.states_file)
    record = train(recipe, epochs, options.output_file, options.model, device, threads, not options.quiet, noise)
    for label, figures in (("start", record.history[0]), ("kept", min(record.history, key=lambda row: row["loss"]))):
        print(f"Validation, {label}: " + ", ".join(f"{name} {value:.4g}" for name, value in figures.items()))
    print(f"Wrote {options.output_file} after {record.cpu_s / 60:.1f} CPU minutes")


def main(argv: Sequence[str] | None = None) -> int:
    return run(build_parser(), _job, argv)
