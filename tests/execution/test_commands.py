import json
import sys

import pytest

import tuner
from tests.study.helpers import is_alive, search
from tuner.execution.command import Command, CommandFailed


def printing(text, code=0):
    return Command(["sh", "-c", f'printf "%s" "$0"; echo broke >&2; exit {code}', text])


@pytest.mark.parametrize(
    ("output", "result"),
    [
        ("0.5", tuner.Result(0.5)),
        ("epoch 1\n7\n-1e-3\r\nsaved model 3\n\n", tuner.Result(-1e-3)),
        ("10%\r100%\rLoss = 2\n", tuner.Result(2.0)),
        (
            '{"loss": 1, "f1": 0.5, "stderr": 0.1}\n{"done": "yes"}',
            tuner.Result(1, {"f1": 0.5}, 0.1),
        ),
        ('{"step": 0, "loss": 3}\n{"step": 1, "loss": 2}\n', tuner.Result(2.0)),
    ],
)
def test_the_result_is_the_last_line_that_is_one(output, result):
    assert printing(output)({}) == result


@pytest.mark.parametrize(
    ("output", "code", "cause"),
    [
        ("0.5", 2, "exited with code 2. broke"),
        ("accuracy was fine", 0, "no result.*accuracy was fine"),
        ("0.5\nnan", 0, "nan"),
    ],
)
def test_a_command_that_fails_says_how(output, code, cause):
    with pytest.raises(CommandFailed, match=cause):
        printing(output, code)({})


def test_values_are_arguments_never_shell_and_inactive_ones_are_left_out(tmp_path):
    (tmp_path / "train.py").write_text(
        "import json, sys\nprint(json.dumps(sys.argv[1:]), file=open('seen', 'a'))\nprint(1)"
    )
    odd = "$(touch hacked); {depth}"
    space = {
        "kind": tuner.Choice([odd, "tree"]),
        "depth": tuner.Int(3, 3, when={"kind": "tree"}),
        "rate": 0.1,
    }
    arguments = ["{kind}", "--depth", "{depth}", "--rate={rate}", '{"a": 1}']
    search(Command([sys.executable, "train.py", *arguments], tmp_path), space, sampler="random")
    assert sorted(map(json.loads, (tmp_path / "seen").read_text().splitlines())) == [
        [odd, "--rate=0.1", '{"a": 1}'],
        ["tree", "--depth", "3", "--rate=0.1", '{"a": 1}'],
    ]
    assert not (tmp_path / "hacked").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("python train.py", "each argument apart"),
        (["no-such-program", "{x}"], "not found"),
        (["echo", "--x={xx}"], "Did you mean 'x'"),
    ],
)
def test_a_command_that_cannot_work_is_refused_before_any_trial(arguments, message):
    with pytest.raises(tuner.InputError, match=message):
        search(Command(arguments))


def test_a_pruned_command_is_ended(tmp_path):
    script = (
        'for i in 1 2 3; do echo "{\\"step\\": $i, \\"loss\\": $0}"; done; '
        'if [ "$0" = 1.0 ]; then sleep 600; fi'
    )
    command = Command(["sh", "-c", f"echo $$ > pid; {script}", "{x}"], tmp_path)
    starts = [{"x": x} for x in (0.1, 0.2, 0.3, 0.4, 1.0)]
    study = search(command, starts=starts, trials=5, prune=True)
    assert [trial.state for trial in study.trials] == ["complete"] + ["pruned"] * 4
    assert not is_alive(int((tmp_path / "pid").read_text()))


def test_editing_the_script_is_an_edit_to_the_objective_but_its_output_is_not(tmp_path):
    def run(trials):
        command = Command(["sh", "train.sh", "out.txt"], tmp_path)
        return search(command, name="s", store=tmp_path, trials=trials)

    (tmp_path / "train.sh").write_text('echo $$ > "$1"; echo 1')
    run(1)
    assert len(run(2).trials) == 2
    (tmp_path / "train.sh").write_text("echo 2")
    with pytest.raises(tuner.InputError, match="edited"):
        run(3)


def test_a_searched_parameter_that_the_command_never_gets_is_named(capsys):
    search(Command(["echo", "{x}"]), trials=1)
    said = capsys.readouterr().err
    assert "never gets 'n'" in said
    assert "'x'" not in said


@pytest.mark.parametrize("nothing", ["", None])
def test_a_switch_is_a_choice_between_its_flag_and_nothing(nothing):
    count = ["sh", "-c", "echo $#", "sh", "--fixed", "{amp}", "--suffix", "{suffix}"]
    space = {"amp": tuner.Choice(["--amp", nothing]), "suffix": tuner.Choice(["", "big"])}
    study = search(Command(count), space, sampler="random")
    assert {(t.params["amp"], t.value) for t in study.trials} == {("--amp", 4), (nothing, 3)}
