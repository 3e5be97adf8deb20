"""An answer is right only if all of it is accounted for. By kind: (what is boxed, gold). Model-labelled."""

RIGHT = {
    "chain": [
        (r"S = \pi r^2 = 4\pi", r"4\pi"), (r"\binom{5}{2} = 10", "10"), (r"\text{Area} = 12", "12"),
        (r"x = \frac{1}{4} = 0.25", "0.25"), ("y = x = 1", "x=y=1"), (r"x \approx 3.14", "3.14"),
        (r"\sqrt2 \approx 1.41", r"\sqrt2"), (r"\frac13 \approx 33.3\%", "1/3"), ("90", r"\angle BEA_1=90"),
        ("x=3=1+2", "x=3"), ("f(2)=5", "5"), ("5=x", "x=5"), (r"m_{\max} = 4", "4"), ("2+3=5", "5"),
        (r"\binom{n}{k}", r"\binom{n}{k}=\binom{n}{n-k}"), (r"1234.5 \approx 1,235", "1234.5"),
    ],
    "separator": [
        (r"x=2 \quad x=6", "2, 6"), (r"2 \qquad -6", "-6, 2"), (r"5 \quad \text{cm}", "5"), (r"\quad 7", "7"),
        (r"1, \quad 2", "2,1"), (r"\textbf{(C)}\quad 48", "48"), ("1, 8, and 49", "49, 8, 1"),
        ("1、2", "2, 1"), (r"x=1 \\ y=2", "x=1, y=2"),
        (r"\begin{aligned} y &= 2 \\ x &= 1 \end{aligned}", "(1,2)"),
        (r"\left\{\begin{array}{l}x=4\\y=7\end{array}\right.", "x=4,y=7"), ("x=1或x=2", "1,2"),
        (r"\text{3 or 5}", "5, 3"), (r"x=1 \vee x=2", r"\{1,2\}"), ("x=2 x=6", "6,2"), ("1, 13", r"n=\{13,1\}"),
        ("y=8, x=3", "(3,8)"), ("n=3, k=8", "(n,k)=(3,8)"), ("(3,8)", "x=3, y=8"),
    ],
    "choice": [
        (r"\text{(B) A circle}", "B"), (r"(B)\ 25^\circ C", "B"), ("(H)", "H"), ("C", r"\text{(C) } 59"),
        ("59", "(C) 59"), (r"(C)\ \frac12", "(C) 0.5"), (r"\text{(E) none of the above}", "E"), ("B, A", r"\text{A,B}"),
        (r"\text{(D) I and II only}", "D"),
    ],
    "unit": [
        ("5千克", r"5\text{ kg}"), ("3万", "30000"), ("3万元", "30000"), ("12 people", "12"), ("1", "1 (apple)"),
        ("245", "245 yd."), ("5:05", "5:05(PM)"), ("17℃", r"17^\circ\text{C}"),
        (r"5\text{ more apples}", "5"), ("4 平方米", r"4\text{ m}^2"), (r"5\,\text{Ω}", "5"),
        ("2 million", "2000000"), ("40 кг", "40"), (r"9.8 \text{ m/s}^2", "9.8"), (r"0 \text{ cm}", "0"),
        (r"10 \text{ seconds}", "10"),
        ("23 apple", "23"), ("5 years old", "5"), ("23 red apples", "23"), ("5㎡", "5"), ("5만", "50000"),
    ],
    "unicode": [
        ("10⁻³", "0.001"), ("x₁+x₂", "x_2+x_1"), ("⅛", "0.125"), ("\uff11\uff12", "12"), ("∜16", "2"),
        ("2θ", r"2\theta"), ("⌊7/2⌋", "3"), ("\u211d", r"(-\infty,\infty)"), ("2¹⁰", "1024"),
        ("√2", r"\sqrt2"), ("\uff081\uff0c2\uff09", "(1,2)"),
    ],
    "decoration": [
        (r"\textcolor{blue}{5}", "5"), (r"{\color{red} 5}", "5"), (r"\text{The answer is } 5", "5"), ("3rd", "3"),
        (r"\textbf{Final Answer}: 5", "5"), ("11", r"11^{\text{th}}"), (r"21\text{st}", "21"), ("72^o", "72"),
        (r"x = \boxed{3}", "3"), ("3", r"The answer is \boxed{3}."),
        (r"\text{Option B}", "B"), (r"\mathbf{\frac{1}{2}}", "0.5"), (r"\colorbox{yellow}{3}", "3"),
    ],
    "region": [
        (r"x \ne 2", r"(-\infty,2)\cup(2,\infty)"), (r"\mathbb{R}\setminus\{2\}", r"x\ne2"), ("x>2, x<9", "(2,9)"),
        ("x<0, x>3", r"x>3 \text{ or } x<0"), (r"(0,2]\cup(1,3)", "(0,3)"), (r"x<0 \lor x=1", r"(-\infty,0)\cup\{1\}"),
        ("a<x<b", "(a,b)"), (r"y \ge x", r"x \le y"), ("2x<6", "x<3"), ("[-80,82]", r"-80\leq g(x)\leq 82"),
        (r"p<-3 \text{ or } p>1", r"p>1 \text{ and } p<-3"), (r"p<-3 \text{ and } p>1", r"p>1 \text{ and } p<-3"),
        (r"x\in\mathbb{R}", r"\text{all real numbers}"),
        (r"\{n \in \mathbb{Z} : n > 2\}", r"\{k\in\mathbb{Z}\mid 2<k\}"),
        (r"x \geq \frac{\sqrt2}{2}", r"[\frac{1}{\sqrt2},\infty)"), (r"x \in \{1, 2\}", "2, 1"),
        (r"x\ge a", r"[a,\infty)"), (r"x>0 \text{ and } y>1", "y>1, x>0"), (r"x \in [1,2]", r"1 \le x \le 2"),
        (r"(x,y)\in\{(1,2),(3,4)\}", "(3,4),(1,2)"),
    ],
    "points": [
        ("|x-10|", "|10-x|"), (r"\sqrt{x^2}", "|x|"), (r"\max(x,10)", r"\max\{10,x\}"), (r"2\ln x", r"\ln(x^2)"),
        (r"\sqrt{a}\sqrt{b}\sqrt{c}\sqrt{g}", r"\sqrt{abcg}"), (r"\frac{a+b+|a-b|}{2}", r"\max(a,b)"),
        (r"\lfloor x\rfloor+1", r"\lfloor x+1\rfloor"), ("(-1)^{n+1}", "(-1)^{n-1}"), ("2^{2^n}", "4^{2^{n-1}}"),
        (r"\frac{n!}{k!(n-k)!}", r"\binom{n}{k}"), (r"2\sqrt{x-100}", r"\sqrt{4x-400}"), ("x^{1/3}", r"\sqrt[3]{x}"),
        ("(-8)^{2/3}", "4"), ("e^{x}e^{y}", "e^{x+y}"), (r"\sin 2x", r"2\sin x\cos x"), ("ad-bc", "da-cb"),
    ],
    "parser": [
        ("2(3)", "6"), (r"3(\frac12)", "1.5"), (r"2\frac12+1", "3.5"), (r"1+\gamma", r"\gamma+1"),
        ("x'+1", r"1+x^{\prime}"), (r"2\dot{x}_0", r"\dot{x}_0\cdot2"), (r"\lg 100", "2"), ("f(x)+1", "1+f(x)"),
        (r"[\frac{n}{2}]", r"\lfloor n/2\rfloor"),
        (r"\frac12\begin{pmatrix}2\\4\end{pmatrix}", r"\begin{pmatrix}1\\2\end{pmatrix}"), (r"\gcd(4,6)", "2"),
        (r"\lambda_{\text{red}}/2", r"0.5\lambda_{\text{red}}"), (r"\sum_{k=1}^{n} k", r"\frac{n(n+1)}{2}"),
        (r"2\binom{5}{2}", "20"), ("e^{-0.5}", r"\frac{1}{\sqrt{e}}"), (r"3\log 100", "6"), ("3+0i", "3"),
    ],
}  # fmt: skip

WRONG = {
    "chain": [
        ("x=2=11", "11"), ("x=2 x=11", "11"), ("x=2x=11", "11"), (r"x=2 \text{ maybe } x=11", "11"), ("1+1=3", "3"),
        (r"x=2 \Rightarrow x=11", "11"), (r"5 \approx 7", "5"), (r"5 \approx 7", "7"), ("x=4=5", "x=5"),
        ("x=1", "x=y=1"), (r"\text{not } x = 5", "5"), (r"x \neq 4 = 5", "5"), ("(1,2)=(3,4)", "(3,4)"),
        (r"100 \approx 101", "100"), (r"x=2 \; y=11", "11"), (r"x = 5 \text{ if } y = 3", "3"),
        (r"3\text{ cm} = 5", "5"), (r"5 \approx x", "5"),
    ],
    "separator": [
        (r"2 \quad 3", "5"), (r"2 \quad 3", "6"), (r"5 \quad -3", "2"), (r"2 \\ 3", "3"), (r"x=1 \lor y=2", "x=1, y=2"),
        (r"3 \text{ or } 8", "(3,8)"), (r"\pm 1", "(1,-1)"), ("x=3, x=8", "(3,8)"), ("y=3, x=8", "(3,8)"),
        ("(3,8)", r"\{3,8\}"), ("3, 8", "[3,8]"), (r"1 \text{ or } \boxed{2}", "2"), (r"\boxed{1} \boxed{2}", "2"),
    ],
    "choice": [
        ("A. B", "A"), ("(A) BCD", "A"), ("(A)(b)", "A"), (r"\text{(A) is wrong}", "A"), ("(C) 60", "(C) 59"),
        (r"A \quad B", "A"), (r"\text{(A) maybe F}", "A"), ("A) 5 B) 6", "A"), (r"\text{A or B}", "A"),
        (r"(A) \text{ or } (B)", "A"),
    ],
    "unit": [
        ("2 abcd", "2"), ("2 xyzw", "2"), ("2 (abc)", "2"), (r"2\text{x}", "2"), (r"3\text{ tenths}", "3"),
        ("2θ", "2"), (r"5\text{ hundreds}", "5"), (r"5 \text{ times two}", "5"), (r"5\text{!}", "5"),
        (r"5\text{+x}", "5"), ("5以上", "5"), (r"5\text{ and a half}", "5"), ("3点半", "3"),
        (r"7\text{ тысяч}", "7"), (r"7 \text{ or so}", "7"), ("6 sevenths", "6"),
        (r"0 \text{ below } 7", "0"), ("0 maybe 7", "0"), ("5千克", "5克"), ("17℃", "17℉"),
        (r"2\text{ dozen}", "2"), (r"\text{at least 5}", "5"), (r"5 \text{ cm or more}", "5"),
        (r"2\text{π}", "2"), (r"3\text{ million}", r"3\text{ billion}"),
        (r"2\mathrm{abcd}", "2"), ("2 dcba", "2"), ("2 abcde", "2"), (r"5\text{ Millionen}", "5"), ("5 below", "5"),
    ],
    "unicode": [
        ("2²", "22"), ("1½", "11/2"), ("10⁻³", "7"), ("52₈", "528"), ("x²", "x_2"),
    ],
    "decoration": [
        (r"\text{Answer: not } 5", "5"), (r"\color{red}{3}7", "3"), ("2^{t}", "2"), (r"\cancel{5}", "5"),
    ],
    "region": [
        (r"x<0 \text{ and } x>3", r"(-\infty,0)\cup(3,\infty)"), (r"x<0 \text{ and } x>3", r"x<0 \text{ or } x>3"),
        (r"x>2 \text{ or } x<9", r"x>2 \text{ and } x<9"), ("y>2", "x>2"), ("(5,2)", r"\emptyset"), ("0", r"\emptyset"),
        (r"(-\infty,0)", r"(-\infty,0)\cup\{1\}"), ("-2x<-6", "x<3"), (r"x>2, x\in\mathbb{Z}", r"(2,\infty)"),
        (r"x\in\mathbb{Z}", r"\mathbb{R}"), ("a<x<b", "(b,a)"), (r"x \ge y", r"x \le y"), ("x<y", r"x \le y"),
        (r"\{x \mid x>2\}", "2"), ("x>10^{-30}", "x>0"), (r"(1,2)\cap(3,4)", r"(1,2)\cup(3,4)"), ("1<2", "3<4"),
        ("5 > 3", r"\mathbb{R}"), ("x>2, 7", "x>2"),
    ],
    "points": [
        (r"\lfloor x\rfloor", "x"), ("|x-10|", "10-x"), ("|x-10|", "x-10"), (r"\max(x,10)", "10"), (r"\max(x,10)", "x"),
        (r"\min(x,10^{9})", "x"), ("|x+5000|", "x+5000"), (r"\sqrt{x^2}", "x"), ("|xy|", "xy"), ("|x|y", "x|y|"),
        (r"\lfloor x\rfloor+1", r"\lceil x\rceil"), ("|x^2-7x+12|", "x^2-7x+12"), (r"\arcsin(\sin x)", "x"),
        (r"\ln x", r"\ln|x|"), (r"\lfloor n/7\rfloor", r"\lfloor (n+1)/7\rfloor"), (r"\max(n,100)", "100"),
        ("(-1)^n", "1"), (r"\max(a,b)", "a"), (r"\max(n!,10^{9})", "n!"), (r"\lfloor\frac{1}{x}\rfloor", "0"),
        (r"\sqrt[3]{x^3}", "|x|"),
        (r"\{x\}", "x"), (r"x \bmod 100", "x"), (r"\gcd(n,101)", "1"), (r"\cos(82\pi x)", "1"),
    ],
    "parser": [
        ("2(3)", "5"), ("(2)(3)", "5"), ("{2}{3}", "5"), (r"3(\frac12)", "3.5"), ("f'(x)", "f(x)"), ("x'", "x"),
        ("5'", "5"), ("A^T", "A"), ("x|_{3}", "x"), ("1.5.2", "0.3"), (r"3 \pmod 5", "3"), ("[x]", "x"), ("I", "i"),
        ("2I", "2i"), (r"\hat{x}", "x"), (r"\bar{x}", "x"), ("(5)_3+1", "6"), (r"\frac{1}{0}", r"\frac{2}{0}"),
        (r"2\binom{5}{2}", "12"), (r"p \ge 7 \approx 9", r"p \ge 7"),
    ],
}  # fmt: skip
