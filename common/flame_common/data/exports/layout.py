"""Which system wrote a table, and which of its columns are that system's own.

Only the header is read, so no patient decides how another's rows are read.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from flame_common.data.columns import Kind, is_named_like_patients, judge_name

# Every pattern is for a name in lower case, with only its letters and digits.
_RECORD = r"recordid|subjectkey|studysubjectid|participantid"
_EVENT = r"(redcap|study)?eventname|studyevent(oid)?|eventlabel|foldername|instancename"
_VISIT = r"visit(name|label|code|num|number|no)?|viscode|timepoint"
_INSTRUMENT = r"(redcap)?repeatinstrument"
_INSTANCE = r"(redcap)?repeatinstance|studyeventrepeatkey"
_REDCAP = r"(redcap)?(dataaccessgroup|surveyidentifier)|surveytimestamp\d*"
# For each system: the names that give it away, all of which must be there, and its own columns.
_SYSTEMS = {
    "Qualtrics": (
        ("responseid", "startdate", "finished"),
        r"(start|end|recorded)date|status|ipaddress|progress|durationinseconds|finished"
        r"|response(id|set|type)|recipient\w+|external(data)?reference|distributionchannel"
        r"|location(latitude|longitude|accuracy)|userlanguage|qrecaptchascore"
        r"|\w+(firstclick|lastclick|pagesubmit|clickcount)",
    ),
    "SurveyMonkey": (
        ("respondentid", "collectorid|startdate"),
        r"(respondent|collector)id|(start|end)date|ipaddress|customdata\d*",
    ),
    "LimeSurvey": (
        (r"lastpage\w*", r"startlanguage\w*"),
        r"(submitdate|lastpage|startlanguage|startdate|datestamp|ipaddr|refurl|interviewtime)\w*"
        r"|seed(seed)?|token|responseid|date(submitted|started|lastaction)|referrerurl|totaltime"
        r"|(group|question)time\w+",
    ),
    "ODK": (
        ("submissiondate", "key"),
        r"submissiondate|key|(meta)?instance(id|name)|submitter(id|name)|status|reviewstate"
        r"|attachments(present|expected)|deviceid|edits|formversion|start|end|today",
    ),
    "KoboToolbox": (
        ("uuid", "submissiontime"),
        r"id|uuid|submissiontime|(validation)?status|submittedby|version|tags|index|start|end|today"
        r"|deviceid|meta(instanceid|rootuuid)",
    ),
    "Castor": (
        (r"(participant|record)id", r"(site|institute)abbreviation|customname"),
        r"(site|institute)abbreviation|(participant|record)(status|creationdate|progress)"
        r"|randomi[sz]ation(id|datetime)|randomi[sz]edon"
        r"|institute|createdon|customname|parent|archived",
    ),
    "OpenClinica": (
        ("studysubjectid", "protocolid"),
        r"protocolid|(person|secondary|unique)id|subjectstatus"
        r"|(location|startdate|enddate|eventstatus|(crf)?versionstatus|versionname"
        r"|interviewer(name)?|interviewdate)e\d+(c\d+)?",
    ),
}
_LABELLED_STATUS = re.compile(r"complete\?(\.\d+)?", re.IGNORECASE)
_CHECKBOX = re.compile(r"(.+?)___\w+|(.*)\(choice=.*\)(\.\d+)?", re.DOTALL)


@dataclass(frozen=True)
class Layout:
    system: str | None = None
    record: str | None = None  # the patient's id, if a patient can have several rows
    event: str | None = None
    instrument: str | None = None
    instance: str | None = None
    statuses: tuple[str, ...] = ()  # each ends one of REDCap's forms
    bookkeeping: frozenset[str] = frozenset()


def letters(name: str) -> str:
    """The form in which a system's names are compared: exports and R respell the punctuation."""
    return re.sub(r"[\W_]+", "", name.casefold())


def is_checkbox(name: str) -> bool:
    return bool(_CHECKBOX.fullmatch(name))


def layout_of(columns: Iterable[str]) -> Layout:
    keys = {name: letters(name) for name in columns if not name.startswith(("flame:", "Unnamed: "))}

    def named(pattern: str) -> list[str]:
        return list(filter(lambda name: re.fullmatch(pattern, keys[name]), keys))

    events, instruments, instances = named(_EVENT), named(_INSTRUMENT), named(_INSTANCE)
    structure = [*events, *instruments, *instances]
    system, own, statuses = None, [], []
    if _is_redcap(list(keys)) or instruments:
        system, statuses = "REDCap", list(filter(_is_status, keys))
        own = [*statuses, *named(_REDCAP), *(name for name in keys if name.endswith("_timestamp"))]
    for other, (signs, pattern) in _SYSTEMS.items():
        if not system and all(map(named, signs)):
            system, own = other, named(pattern)

    events = events or named(_VISIT)
    # `case` may be a flag, and a bare `id` may number the rows.
    patients = [name for name in keys if is_named_like_patients(name) and keys[name] != "case"]
    records = sorted([*patients, *named(_RECORD)], key=lambda name: keys[name] == "id")
    # REDCap puts its record's id first, under any name that the project gave it.
    first, second = [*keys, "", ""][:2]
    if second in structure and (system == "REDCap" or judge_name(first) is Kind.IDENTIFIER):
        records.insert(0 if system == "REDCap" else len(records), first)
    if not (records and (events or instances)):
        return Layout(system, statuses=tuple(statuses), bookkeeping=frozenset(own))
    event, instrument, instance = (next(iter(n), None) for n in (events, instruments, instances))
    bookkeeping = frozenset([*own, *structure])
    return Layout(system, records[0], event, instrument, instance, tuple(statuses), bookkeeping)


def _is_status(name: str) -> bool:
    return name.endswith("_complete") or bool(_LABELLED_STATUS.fullmatch(name))


def _is_redcap(names: list[str]) -> bool:
    """One `treatment_complete` in a table is no sign: it needs another beside it."""
    if any(name.startswith("redcap_") or "(choice=" in name for name in names):
        return True
    if not (statuses := list(filter(_is_status, names))):
        return False
    ends_with_a_form = statuses[-1] == names[-1] and (len(statuses) > 1 or "?" in names[-1])
    return ends_with_a_form or letters(names[0]) == "recordid" or any(map(is_checkbox, names))
