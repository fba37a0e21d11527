"""`tuner inspect`, and the real files with the figures that pandas gives for them."""

import json

import numpy as np
import pytest

from tuner.cli.main import main
from tuner.oco.traces import ForecastKeys, TraceKeys, read_forecasts, read_trace

SMARD = "Gesamt (Netzlast) [MWh] Originalauflösungen"
# file, column, options; count, sum, first, last, missing; rounds
REAL = [
    ("nab_nyc_taxi", "value", [], (10320, 156219716, 10844, 26288, 0), 10320),
    ("nab_elb_request_count", "value", [], (4032, 249327, 94, 60, 0), 4040),
    ("nab_ec2_network_in", "value", [], (4730, 561520260.3, 42, 75, 0), 4730),
    ("eia930_ercot_2018", "demand (MW)", [], (8664, 372659033, 52917, 36510, 96), 8760),
    ("rte_eco2mix_2021_12", "Consommation (MW)", [], (2688, 178088947, 67200, 56044, 0), 2688),
    ("elexon_wind_forecasts", "generation", [], (9016, 91272912, 15816, 18372, 0), None),
    ("elexon_wind_actuals", "generation", [], (1488, 14654911, 10402, 14355, 0), 1488),
    ("ecb_fx_2020_2023", "JPY", [], (1027, 139053.11, 121.75, 156.33, 0), 1042),
    ("lumos_4g_throughput", "app_throughput", [], (169, 358998, 7, 817, 0), 169),
    (
        "ons_brazil_regions_2018",
        "val_cargaenergiahomwmed",
        ["--series", "SUDESTE"],
        (1007, 36766705.773, 31807.253, 34685.672, 1),
        1008,
    ),
    ("smard_de_load_2023", SMARD, [], (4036, 54922427.75, 9734.5, 10906, 0), 4036),
    ("frb_h10_eur_hkd", "RXI$US_N.B.EU", [], (4021, 4939.1131, 1.0155, 1.0859, 154), 4175),
]


def inspect(capsys, *arguments):
    assert main(["inspect", *map(str, arguments), "--json"]) == 0
    return json.loads(capsys.readouterr().out)


@pytest.mark.parametrize(("name", "column", "options", "figures", "rounds"), REAL)
def test_real_files(shared_data, capsys, name, column, options, figures, rounds):
    shown = inspect(capsys, shared_data / f"{name}.csv", "--column", column, *options)
    keys = ("count", "sum", "first", "last", "missing")
    assert [shown[key] for key in keys] == pytest.approx(figures, rel=1e-9)
    assert shown["rounds"] == rounds


@pytest.mark.parametrize(
    ("name", "column", "forecast", "error"),
    [
        ("eia930_ercot_2018", "demand (MW)", "forecast demand (MW)", 1006.35),
        ("rte_eco2mix_2021_12", "Consommation (MW)", "Prévision J-1 (MW)", 1033.42),
    ],
)
def test_real_forecasts_have_their_known_error(shared_data, name, column, forecast, error):
    path, keys = shared_data / f"{name}.csv", TraceKeys(column=column)
    trace = read_trace(path, keys)
    given = read_forecasts(
        ForecastKeys(column=forecast, lead="24h"), trace, path, keys, shared_data
    )
    errors = given.window(0, len(trace.values), 1)[:, 0] - trace.values
    assert np.nanmean(abs(errors)) == pytest.approx(error, abs=0.005)


def test_values_are_reported_even_where_the_dates_are_ambiguous(tmp_path, capsys):
    path = tmp_path / "a.csv"
    path.write_text("day,v\n03/02/2024,4\n01/02/2024,1\n02/02/2024,n/a\n")
    shown = inspect(capsys, path)
    assert [shown[key] for key in ("count", "sum", "first", "last")] == [2, 5, 1, 4]
    assert "`date_order`" in shown["problem"]
    assert inspect(capsys, path, "--date-order", "day-first")["step_seconds"] == 86_400


def test_the_text_shows_the_grid_the_figures_and_the_notes(tmp_path, capsys):
    path = tmp_path / "a.csv"
    path.write_text("day,v\n2024-02-01,1\n2024-02-02,-9\n2024-02-03,4\n")
    assert main(["inspect", str(path), "--missing=-9"]) == 0
    text = capsys.readouterr().out
    assert "3 rounds of 1 day" in text
    assert text.splitlines()[3].split() == ["v", "2", "1", "5", "1", "4", "1", "4"]
    assert "No reading in 1 of 3 rounds" in text


@pytest.mark.parametrize("options", [["--column", "w"], ["--decimal", ";"], ["--separator", "ab"]])
def test_bad_options_exit_with_2(tmp_path, options):
    (tmp_path / "a.csv").write_text("v\n1\n")
    assert main(["inspect", str(tmp_path / "a.csv"), *options]) == 2
