from pathlib import Path

from tests.support.programs import ROOT, run


def test_the_alert_rules_are_valid_and_fire_when_they_should():
    assert "2 rules found" in run("promtool", "check", "rules", ROOT / "deploy/alerts.yaml")
    assert "SUCCESS" in run("promtool", "test", "rules", Path(__file__).with_name("alerts_test.yaml"))
