def test_the_gpu_benchmark_runs_at_small_sizes(toy, capsys, device):
    import gpu

    gpu.main([str(toy.path), str(toy.path), "--device", device, "--small"])
    printed = capsys.readouterr().out
    assert all(f"| {name} |" in printed for name in [*gpu.STRUCTURAL, "simkgc", "raa-kgc", "Utilisation"])
