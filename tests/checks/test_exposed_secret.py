def test_the_secret_is_never_printed(fleet):
    fleet.host("a").export("Notify", "a", message="password = hunter2")
    for output_format in ("table", "csv", "json"):
        result = fleet.run("audit", "--show-values", "--format", output_format)
        assert "exposed-secret" in result.stdout
        assert "hunter2" not in result.output
