"""`junit.xml`: each gate and check as a test case."""

import re
from xml.etree import ElementTree

from dntest.evaluation.verdict_records import Verdict
from dntest.reports.tables import why

NOT_IN_XML = re.compile("[^\t\n\r\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")


def document(name: str, verdict: Verdict, inconclusive_fails: bool) -> str:
    tags = {"fail": "failure", "error": "error", "inconclusive": "failure" if inconclusive_fails else "skipped"}
    groups: dict[str, list[tuple[str, str, str]]] = {
        "gates": [(key, gate.verdict, why(gate)) for key, gate in verdict.gates.items()],
        "checks": [
            (key, check.verdict, "\n".join([check.reason, *check.files])) for key, check in verdict.checks.items()
        ],
    }
    root = ElementTree.Element("testsuites", name=name)
    for group, results in groups.items():
        suite = ElementTree.SubElement(root, "testsuite", name=f"{name} {group}", tests=str(len(results)), time="0")
        for key, outcome, reason in results:
            case = ElementTree.SubElement(suite, "testcase", name=key, classname=f"dntest.{group}", time="0")
            message = {"message": reason.partition("\n")[0]} if outcome in tags else {}
            ElementTree.SubElement(case, tags.get(outcome, "system-out"), message).text = f"{outcome}: {reason}"
        for attribute, tag in (("failures", "failure"), ("errors", "error"), ("skipped", "skipped")):
            suite.set(attribute, str(len(suite.findall(f"testcase/{tag}"))))
    ElementTree.indent(root)
    return NOT_IN_XML.sub("\ufffd", ElementTree.tostring(root, "unicode", xml_declaration=True)) + "\n"
