"""Integer expressions over loop variables, which locate an element in an array."""

from dataclasses import dataclass
from typing import NamedTuple, Self


class Term(NamedTuple):
    """A loop variable, or a quotient or remainder that could not be simplified. It lies in [0, extent)."""

    code: str
    extent: int
    variables: frozenset[str]  # the loop variables that it depends on

    @property
    def is_variable(self) -> bool:
        return self.code in self.variables


@dataclass(frozen=True)
class Index:
    """A constant plus terms with positive coefficients. `str` gives it as C."""

    terms: tuple[tuple[Term, int], ...] = ()
    constant: int = 0

    @classmethod
    def variable(cls, name: str, extent: int) -> Self:
        return cls(((Term(name, extent, frozenset([name])), 1),)) if extent > 1 else cls()

    @property
    def largest(self) -> int:
        return self.constant + sum((term.extent - 1) * coefficient for term, coefficient in self.terms)

    @property
    def variables(self) -> frozenset[str]:
        return frozenset().union(*(term.variables for term, _ in self.terms))

    @property
    def is_affine(self) -> bool:
        return all(term.is_variable for term, _ in self.terms)

    def coefficient(self, name: str) -> int:
        return sum(coefficient for term, coefficient in self.terms if term.code == name)

    def __add__(self, other: "Index") -> "Index":
        coefficients = dict(self.terms)
        for term, coefficient in other.terms:
            coefficients[term] = coefficients.get(term, 0) + coefficient
        terms = sorted(coefficients.items(), key=lambda item: (-item[1], item[0].code))
        return Index(tuple(terms), self.constant + other.constant)

    def __mul__(self, factor: int) -> "Index":
        if factor == 0:
            return Index()
        return Index(tuple((term, coefficient * factor) for term, coefficient in self.terms), self.constant * factor)

    def __divmod__(self, divisor: int) -> tuple["Index", "Index"]:
        """Divides at compile time where the terms' ranges allow it, and otherwise leaves the division to the kernel."""
        whole = [(term, coefficient // divisor) for term, coefficient in self.terms if coefficient % divisor == 0]
        quotient = Index(tuple(whole), self.constant // divisor)
        rest = Index(tuple(item for item in self.terms if item[1] % divisor), self.constant % divisor)
        if rest.largest < divisor:
            return quotient, rest
        carry = Term(f"({rest.factor} / {divisor})", rest.largest // divisor + 1, rest.variables)
        remainder = Term(f"({rest.factor} % {divisor})", divisor, rest.variables)
        return quotient + Index(((carry, 1),)), Index(((remainder, 1),))

    def __str__(self) -> str:
        parts = [term.code if factor == 1 else f"{term.code} * {factor}" for term, factor in self.terms]
        if self.constant or not parts:
            parts.append(str(self.constant))
        return " + ".join(parts)

    @property
    def factor(self) -> str:
        """The expression as C, in brackets if it is a sum."""
        return f"({self})" if len(self.terms) + bool(self.constant) > 1 else str(self)
