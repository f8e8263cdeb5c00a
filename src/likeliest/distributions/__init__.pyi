from ._accept_reject import AcceptReject as AcceptReject
from ._box_muller import BoxMuller as BoxMuller
from ._inverse_transform import InverseTransform as InverseTransform
from ._unnormalized import Unnormalized as Unnormalized
