{# The gated delta rule for the sequential scan. Value heads take the key heads in rotation. #}
{% extends "scans/sequential.wgsl" %}
{% block vector_head %}head % {{ vector_heads }}u{% endblock %}
{% block token %}
{% if log_decays is defined %}
{% for i in offsets %}
            s{{ i }} *= decays[at + {{ i }}u];
{% endfor %}
            let decay = 1.0;
{% else %}
            let decay = exp(log_decay[row]);
{% endif %}
            var predicted = 0.0;
{% for i in offsets %}
            let key{{ i }} = key[at + {{ i }}u];
            predicted += s{{ i }} * key{{ i }};
{% endfor %}
            let delta = beta[row] * (x - decay * reduce_sum(predicted));
{% for i in offsets %}
            s{{ i }} = decay * s{{ i }} + delta * key{{ i }};
            sum += s{{ i }} * query[at + {{ i }}u];
{% endfor %}
            let result = {{ scale }} * reduce_sum(sum);
{% endblock %}
