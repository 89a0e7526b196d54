name: softmax_sum
t: 1.0
p: null
y: 0.0
