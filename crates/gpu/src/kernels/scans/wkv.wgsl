{# RWKV-6's rule for the sequential scan. Each head has its own vectors. #}
{% extends "scans/sequential.wgsl" %}
{% block vector_head %}head{% endblock %}
{% block constants %}
{% for i in offsets %}
    let bonus{{ i }} = load_constant({{ bonus }} + head * STATE_SIZE + min(lane + {{ i }}u, STATE_SIZE - 1u));
{% endfor %}
{% endblock %}
{% block token %}
{% for i in offsets %}
            let kv{{ i }} = key[at + {{ i }}u] * x;
            sum += receptance[at + {{ i }}u] * (s{{ i }} + bonus{{ i }} * kv{{ i }});
            s{{ i }} = decay[at + {{ i }}u] * s{{ i }} + kv{{ i }};
{% endfor %}
            let result = reduce_sum(sum);
{% endblock %}
