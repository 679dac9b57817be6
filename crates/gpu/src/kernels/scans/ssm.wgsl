{# Mamba-2's rule for the sequential scan. Neighbouring heads share B and C. #}
{% extends "scans/sequential.wgsl" %}
{% block vector_head %}head / {{ heads // vector_heads }}u{% endblock %}
{% block constants %}
    let a = load_constant({{ a }} + head);
    let d = load_constant({{ d }} + head);
{% endblock %}
{% block token %}
            let decay = exp(dt[row] * a);
{% for i in offsets %}
            s{{ i }} = decay * s{{ i }} + dt[row] * x * b[at + {{ i }}u];
            sum += s{{ i }} * c[at + {{ i }}u];
{% endfor %}
            let result = reduce_sum(sum) + d * x;
{% endblock %}
