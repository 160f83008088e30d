import json


def read_slices(path):
    """The complete events of a Chrome trace, which must nest within each lane."""
    slices = [event for event in json.loads(path.read_text())["traceEvents"] if event["ph"] == "X"]
    open_until = {}
    for event in slices:
        ends = open_until.setdefault((event["pid"], event["tid"]), [])
        while ends and ends[-1] <= event["ts"]:
            ends.pop()
        assert not ends or event["ts"] + event["dur"] <= ends[-1], f"{event} is misnested"
        ends.append(event["ts"] + event["dur"])
    return slices
