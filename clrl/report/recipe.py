"""The files and commands that train a section's runs again, with every setting as it was."""

from itertools import groupby

from clrl.config.files import dump_yaml
from clrl.report.grouping import Section
from clrl.report.names import EXPORTS, SHUFFLED, file_name, numbered, show_command


def recipe(section: Section, prefix: str) -> tuple[list[str], dict[str, bytes]]:
    """Commands to run in the report's folder, and the files that they name."""
    files: dict[str, bytes] = {}
    sequence_files: dict[bytes, str] = {}
    agents_by_options: dict[tuple[str, ...], list[str]] = {}
    for group, name in zip(section.groups, numbered(file_name(group.name) for group in section.groups), strict=True):
        config, agent_file = group.runs[0].config, f"{EXPORTS}/{prefix}agent-{name}.yaml"
        files[agent_file] = dump_yaml(config.agent.model_dump(mode="json", exclude_unset=True) | {"name": group.name})
        sequence = config.sequence.model_dump(mode="json", exclude_unset=True)
        content = dump_yaml(sequence | {"name": config.sequence.name.removesuffix(SHUFFLED)})
        sequence_file = sequence_files.setdefault(content, f"{EXPORTS}/{prefix}sequence-{len(sequence_files) + 1}.yaml")
        files[sequence_file] = content
        if group.origin:
            # It takes a run or a model that only the user can name.
            continue
        flags = ["--shuffle"] * section.is_shuffled
        flags += ["--no-reference"] * (group.metric("learning_transfer").mean is None)
        for _, consecutive in groupby(enumerate(group.seeds), lambda each: each[1] - each[0]):
            seeds = [seed for _, seed in consecutive]
            options = (sequence_file, "--seeds", str(len(seeds)), "--first-seed", str(seeds[0]), *flags)
            agents_by_options.setdefault(options, []).extend(["--agent", agent_file])
    commands = [
        show_command(["clrl", "compare", *options, *agents, "--out", f"../{prefix}again"])
        for options, agents in agents_by_options.items()
    ]
    return commands, files
