"""Following up the candidates of any search: the job of `cwdnn_FollowUp`."""

from cw_dnn.followup.result import FollowUpResult
from cw_dnn.followup.run import follow_up

__all__ = ["FollowUpResult", "follow_up"]
