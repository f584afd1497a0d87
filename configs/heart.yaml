# Heart disease at four hospitals (Janosi, Steinbrunn, Pfisterer and Detrano; the UCI repository's
# processed.cleveland.data, processed.hungarian.data, processed.switzerland.data, processed.va.data).
# Give each file with --data to simulate, or one to each hospital's client.
name: heart
columns: [age, sex, cp, trestbps, chol, fbs, restecg, thalach, exang, oldpeak, slope, ca, thal, num]
target: num
classes:
  healthy: [0]
  disease: [1, 2, 3, 4]
ignore: [slope, ca, thal] # mostly missing outside Cleveland
categorical: [cp, restecg] # kinds of chest pain and of ECG, not amounts
missing: {chol: [0], trestbps: [0]} # Switzerland records every cholesterol as 0
