"""The TRIPOD+AI checklist (Collins et al., BMJ 2024;385:e078378), paraphrased."""

from typing import NamedTuple


class Item(NamedTuple):
    number: str
    asks: str
    sections: str = ""  # the ids of those that answer it, where the report has them
    left: str = ""  # what the authors must add to those sections
    otherwise: str = ""  # why nobody need answer it, if the report has none of them


_NO_UPDATE = "Not applicable: this run updated no model."

CHECKLIST = {
    "Title, abstract and introduction": [
        Item("1", "A title with the kind of study, the population and the outcome"),
        Item("2", "An abstract", "finding", "Write it; the opening has its figures."),
        Item("3a", "The clinical context, the rationale and existing models"),
        Item("3b", "The target population, the intended use and the users"),
        Item("3c", "Known health inequalities"),
        Item("4", "Objectives: development, validation or both"),
    ],
    "Methods": [
        Item("5a", "Sources of the data, and how representative they are"),
        Item("5b", "Dates of recruitment and follow-up"),
        Item("6a", "The setting and the centres", "methods", "The kind of care, and where."),
        Item("6b", "Eligibility", "methods cohort", "Any criteria applied before export."),
        Item("6c", "Treatments, and how they were handled"),
        Item(
            "7", "Preparation and checks of the data", "methods cohort", "Any done before export."
        ),
        Item("8a", "The outcome and its time horizon", "methods", "How and when it was assessed."),
        Item("8b", "Who assessed a subjective outcome"),
        Item("8c", "Blinding of the outcome’s assessment"),
        Item("9a", "The choice of predictors", "methods cohort", "Why these were candidates."),
        Item("9b", "Definitions of the predictors", "table1", "How and when each was measured."),
        Item("9c", "Who assessed subjective predictors"),
        Item("10", "The sample size", "model", "How it was arrived at, and why it suffices."),
        Item("11", "Missing data", "methods table1"),
        Item("12a", "How the data were used and partitioned", "methods cohort"),
        Item("12b", "How the predictors were transformed", "methods equation"),
        Item("12c", "Model type, building, tuning and internal validation", "methods fusion"),
        Item("12d", "How differences between centres were handled", "methods"),
        Item("12e", "Measures of performance", "methods"),
        Item("12f", "Methods of updating the model", otherwise=_NO_UPDATE),
        Item("12g", "How predictions were calculated for evaluation", "methods model"),
        Item("13", "Methods for class imbalance", "methods"),
        Item("14", "Approaches to fairness", "subgroups", "Why these groups; any other steps."),
        Item("15", "The model’s output, and any thresholds", "methods decisions"),
        Item(
            "16",
            "Differences between development and evaluation data",
            "methods",
            "Any differences in setting, eligibility or measurement.",
        ),
        Item("17", "Ethical approval and consent"),
    ],
    "Open science and public involvement": [
        Item("18a", "Funding, and the funders’ role"),
        Item("18b", "Conflicts of interest"),
        Item("18c", "Where the protocol is"),
        Item("18d", "Registration"),
        Item("18e", "Availability of the data"),
        Item("18f", "Availability of the code", "methods", "Where study.yaml can be had."),
        Item("19", "Involvement of patients and the public"),
    ],
    "Results": [
        Item("20a", "The flow of participants, and their outcomes", "cohort"),
        Item("20b", "Their characteristics", "table1", "Key dates, and each centre’s own column."),
        Item("20c", "Evaluation data compared with development data"),
        Item("21", "Participants and events in each analysis", "cohort model"),
        Item("22", "The full model", "model equation", "Where the model is, and on what terms."),
        Item(
            "23a",
            "Performance with intervals, also in subgroups",
            "members calibration decisions subgroups held-out",
        ),
        Item("23b", "Differences in performance between centres", "hospitals held-out-hospitals"),
        Item("24", "Results of updating the model", otherwise=_NO_UPDATE),
    ],
    "Discussion": [
        Item("25", "Interpretation, including fairness"),
        Item("26", "Limitations", "limitations", "Those of the data and the design."),
        Item("27a", "Poor or missing inputs in use", "methods equation", "What a user should do."),
        Item("27b", "What users must do and know"),
        Item("27c", "Next steps for research"),
    ],
}
