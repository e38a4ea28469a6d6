"""`junit.xml`: one test case per target."""

import re
from xml.etree import ElementTree

from exportpipe.report.model import Report
from exportpipe.report.wording import facts, problem_lines

_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def junit(report: Report) -> str:
    targets = report.targets.values()
    counts = {
        "tests": len(targets),
        "failures": sum(not target.is_acceptable for target in targets),
        "errors": 0,
        "skipped": sum(target.is_acceptable and target.status != "passed" for target in targets),
        "time": report.seconds,
    }
    attributes = {"name": report.name} | {key: str(value) for key, value in counts.items()}
    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(root, "testsuite", attributes)
    for name, target in report.targets.items():
        case = ElementTree.SubElement(suite, "testcase", classname=report.name, name=name)
        for problem in target.problems[:1]:
            verdict = ElementTree.SubElement(
                case, "skipped" if target.is_acceptable else "failure", message=problem.message
            )
            verdict.text = "\n".join(line for each in target.problems for line in problem_lines(each, report))
        ElementTree.SubElement(case, "system-out").text = "; ".join([target.status, *facts(target)])
    ElementTree.indent(root)
    text = _NOT_IN_XML.sub(lambda match: ascii(match[0])[1:-1], ElementTree.tostring(root, "unicode"))
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{text}\n'
