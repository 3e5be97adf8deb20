"""A case for each rule that no other case needs, and near misses of the rarer notations. Model-labelled."""

RIGHT = {
    "delimiters": [
        (r"\left. 2x \right.", "x+x"), (r"\lvert -3 \rvert < x", "x>3"), (r"\lbrace 1, 2 \rbrace", "2, 1"),
        (r"\begin{bmatrix} 1 \\ 2 \end{bmatrix}", "(1,2)"), (r"\vert x \vert < 2", "(-2,2)"),
    ],
    "fonts": [(r"\operatorname{sin}(x)", r"\sin x"), (r"\mathbf{2}\mathbf{x} + \mathbf{1}", "1+2x")],
    "bold_choice": [(r"\mathbf{(B)} 7", "B")],
    "decimal_comma": [("0{,}125", "1/8"), ("2{,}5", "5/2")],
    "ohms": [(r"3\text{ k}\Omega", "3"), (r"47\Omega", "47"), (r"2\Omega", r"2\,\Omega")],
    "ohms_in_words": [(r"47\,\Omega", r"47 \text{ ohms}")],
    "inequalities": [
        ("x <= 2", r"(-\infty,2]"), ("x >= 2", r"[2,\infty)"), (r"x \lt 2", "x<2"), (r"x \gt 2", "x>2"),
        (r"|2x+1| \le 5", "[-3,2]"), (r"(a,+\infty)", "x>a"),
    ],
    "sets": [
        (r"\varnothing", r"\emptyset"), (r"\mathbb{R}^+", "x>0"), (r"\text{no solution}", r"\emptyset"),
        (r"\mathbb{R} \backslash \{1\}", r"x \ne 1"),
    ],
    "plain_text": [("2**3", "8"), (r"4.5*10^3 \approx 4.5*10^3", "4500"), ("-1./x", r"-\frac1x"), ("2^(1+2)", "8")],
    "spaces": [(r"6 \, 1/8", "49/8")],
    "operators": [(r"50\% + 1", "1.5"), (r"7 \bmod 4", "3")],
    "congruence": [(r"n \equiv -1 \pmod 4", r"n \equiv 3 \mod 4")],
    "solved": [("m+n=127", "127"), (r"\sin A = 0.6", "3/5"), ("[ABC] = 6", "6"), ("AB = 6", "6")],
    "named": [(r"\lim_{x\to0} f(x)=1", "1"), (r"P(A \cap B)=0.2", "0.2"), ("f(g(2))=3", "3"), (r"\bar{x}=3", "3")],
    "rarer": [("C(6,2)", "15"), ("3>|x|", "(-3,3)"), (r"\frac{1}{2}{}", "0.5")],
    "constant": [(r"f(x)=x+c \text{, where } c \text{ is a constant}", "f(x)=x+c")],
    "exponent": [("0.00002", "2e-5"), ("-1+2e", "2e-1")],
}  # fmt: skip
WRONG = {
    "ohms": [(r"2\Omega", "2"), (r"3\text{ m}\Omega", r"3\text{ M}\Omega")],
    "case_of_a_unit": [(r"5\text{ nm}", r"5\text{ Nm}"), (r"5\text{ mPa}", r"5\text{ MPa}")],
    "unsolved": [("x+y=7", "7"), ("3a=6", "6"), (r"\sqrt{x}=3", "3"), ("2^n=8", "8"), ("x+1=3", "3")],
    "unsolved_name": [(r"\sin x=1", "1"), ("|x|=3", "3"), ("xy=6", "6")],
    "grouped": [("m=4,n=1;m=6,n=9", "m=4,n=9;m=6,n=1")],
    "congruence": [(r"n \equiv 1 \pmod 4", r"n \equiv 3 \pmod 4"), (r"n \equiv 3 \pmod 4", "3")],
    "real_letter": [(r"x \bmod 1", "0"), ("n!!", "(n!)!")],
    "two_values": [(r"25 \text{ or } 25\%", "25"), (r"2 \text{ or } 2.5", "2")],
    "narrower_domain": [(r"f(x)=x \text{ for all } x>0", "f(x)=x")],
    "words": [("act", "cat"), ("sey", "yes")],
    "exponent": [("0.2", "2e-1")],
}  # fmt: skip
