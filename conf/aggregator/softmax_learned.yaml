name: softmax_learned
t: 1.0
p: null
y: null
