"""The machine: files, output folders, devices, threads, progress and plug-ins."""
