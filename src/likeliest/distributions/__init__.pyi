from ._unnormalized import Unnormalized as Unnormalized
