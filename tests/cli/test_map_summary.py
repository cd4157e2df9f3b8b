from dataclasses import replace
from pathlib import Path

import lyamap


def test_reconstruct_says_what_it_found_and_did(command, files):
    survey = lyamap.read("survey.h5")
    lyamap.write(replace(survey, sigma=survey.sigma / 1.5), "bold.h5")
    Path("masks.csv").write_text("sightline\n3\n")
    said = command("reconstruct bold.h5 -o map.h5 --cell 2 --masks masks.csv")
    assert f"{(survey.sightline == 3).sum()}  masks" in said
    assert "Allowed for noise 1." in said and "Chi-squared" in said and "vary" not in said
    assert "vary more" in command("reconstruct bold.h5 -o raw.h5 --cell 2 --no-clean")
    assert "absent.csv" in command("reconstruct bold.h5 -o o.h5 --absorbers absent.csv", 2)
