"""Handing every site the final model, with the study's results."""

from flame_common.computations.control import Deliver
from flame_common.model import Model
from flame_common.study import Study
from flame_common.system.terminal import log
from flame_server.analyses.held_out import HeldOut
from flame_server.federation.federation import Federation
from flame_server.storage.folder import RunFolder


def deliver(federation: Federation, folder: RunFolder, study: Study, model: Model) -> None:
    """The model has its folds, by which each site's own page is scored."""
    request = Deliver.carrying(model)
    if not study.data:  # a simulated site keeps nothing
        request = request.with_results(_results(folder))
    HeldOut(federation, study).deliver(request)
    if missed := federation.deliver(request):
        log.warning(
            "The final model may not have reached %s. Send them %s.",
            ", ".join(missed),
            folder.model,
        )


def _results(folder: RunFolder) -> dict[str, bytes]:
    """No fault in a chart may cost the sites their model."""
    try:
        # matplotlib takes half a second to import
        from flame_server.output.report.shared_copy import shared_results

        return shared_results(folder.path)
    except Exception as error:
        log.warning("The sites get the model without its report and tables (%r).", error)
        return {}
