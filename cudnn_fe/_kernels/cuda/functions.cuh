// Pointwise functions of floats and doubles.

struct Precise {
    template <class T> DEVICE T exponential(T x) { return exp(x); }
    template <class T> DEVICE T divide(T x, T y) { return x / y; }
    template <class T> DEVICE T sigmoid(T x) { return 1 / (1 + exp(-x)); }
    template <class T> DEVICE T normal_cdf(T x) { return T(0.5) + T(0.5) * erf(x * T(0.7071067811865476)); }
};

// For results that end in 16 bits or fewer. The errors are a few hundredths of the last place of a HALF.
struct Quick {
    DEVICE float exponential(float x) { return quick_exp2(x * 1.44269504f); }
    DEVICE float divide(float x, float y) { return quick_divide(x, y); }
    DEVICE float sigmoid(float x) { return quick_reciprocal(1 + exponential(-x)); }

    // The polynomial is a fit of the tail's binary logarithm, whose power is 0 at the bound.
    DEVICE float normal_cdf(float x) {
        float t = smaller(magnitude(x), 13.5f);
        float sum = fma(fma(5.47567355e-08f, t, -2.98791495e-06f), t, 7.04565972e-05f);
        sum = fma(fma(fma(sum, t, -9.57799786e-04f), t, 8.5126802e-03f), t, -5.38066233e-02f);
        sum = fma(fma(fma(sum, t, -0.458764819f), t, -1.15107234f), t, -1.0000161f);
        float tail = quick_exp2(sum);
        return x < 0 ? tail : 1 - tail;
    }
};

template <class T> DEVICE T relu(T x, T lower, T upper, T slope) {
    if (slope == 0 && lower <= upper) return smaller(larger(x, lower), upper);
    return x <= lower ? (slope == 0 ? lower : lower + slope * (x - lower)) : smaller(x, upper);
}

// These are long. A copy for each lane would make NVRTC's time grow faster than the source.
template <class T> CALLED T sine(T x) { return sin(x); }
template <class T> CALLED T cosine(T x) { return cos(x); }
template <class T> CALLED T tangent(T x) { return tan(x); }

template <class T> DEVICE T softplus(T x) { return larger(x, T(0)) + log1p(exp(-magnitude(x))); }

// 1 + tanh(u) is 2 sigmoid(2 u), and this is 2 u.
template <class T> DEVICE T gelu_argument(T x) { return x * (T(1.5957691216057308) + T(0.07135481627260025) * x * x); }

template <class Math, class T> DEVICE T sigmoid_slope(T x) {
    T small = Math::sigmoid(-magnitude(x));
    return small * (1 - small);
}

template <class Math, class T> DEVICE T swish_slope(T x) { return Math::sigmoid(x) + x * sigmoid_slope<Math>(x); }

template <class Math, class T> DEVICE T gelu_slope(T x) {
    return Math::normal_cdf(x) + x * T(0.3989422804014327) * Math::exponential(T(-0.5) * x * x);
}

template <class Math, class T> DEVICE T gelu_tanh_slope(T x) {
    T inner_slope = T(1.5957691216057308) + T(3 * 0.07135481627260025) * x * x;
    return Math::sigmoid(gelu_argument(x)) + x * sigmoid_slope<Math>(gelu_argument(x)) * inner_slope;
}
